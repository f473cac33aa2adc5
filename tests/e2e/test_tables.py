"""Text tables, from the file to named predictions."""

import csv
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, metrics

from files import read_metadata, read_metrics, read_safetensors, write_pfile
from launcher import ROOT

CPU = {"device": "cpu", "threads": 1}
QUICK = {"net": "dense:3", "epochs": 1, "bunch": 8, "normalize": "inputs", "out": "run", "overwrite": True, **CPU}
MODEL = "run/model.safetensors"

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(24, 2)).round(4), RNG.integers(900, 3000, 24)])
CLASSES = ["big red", "setosa", "Émile"]
LABELS = np.arange(24) * 2 % 3
HEADER = ["mass", "sepal width", "count", "kind"]
ROWS = [[repr(a), repr(b), str(int(c)), CLASSES[k]] for (a, b, c), k in zip(X.tolist(), LABELS, strict=True)]


@pytest.fixture(autouse=True)
def in_the_run_s_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in ([header] if header else []) + list(rows))


def write(name, content):
    content = content if isinstance(content, bytes) else content.encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return rows


def read(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def weights():
    return {name: values.tobytes() for name, values in read_safetensors(MODEL).items()}


def train(dtrain, content, **keys):
    return dtrain(**{**QUICK, "train": write("t.csv", content), "y_columns": "kind", **keys})


def predict(dtrain, content, **keys):
    dtrain("predict", MODEL, write("in.csv", content), "p.csv", overwrite=True, **CPU, **keys)
    return read("p.csv")


# ---- The whole way ----


@pytest.mark.parametrize(
    ("name", "least"), [("wine", 0.95), ("breast_cancer", 0.95), ("digits", 0.95), ("diabetes", 0.45)]
)
def test_scikit_learn_s_tables_in_two_commands(dtrain, name, least):
    data = getattr(datasets, f"load_{name}")()
    is_regression = name == "diabetes"
    truth = data.target if is_regression else np.array([f"kind {data.target_names[k]}" for k in data.target])
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [
                [*data.feature_names, "target"],
                *([*x, y] for x, y in zip(data.data.tolist(), truth.tolist(), strict=True)),
            ]
        )
    classes = sorted(set(truth))
    keys = (
        {"normalize": "both", "net": "dense:64 relu dense:1"}
        if is_regression
        else {"net": f"dense:64 relu dense:{len(classes)}"}
    )

    dtrain(ROOT / "examples/table.ini", train="t.csv", y_columns="target", out="run", epochs=12, **keys, **CPU)
    dtrain("predict", MODEL, "t.csv", "p.csv", output="raw" if is_regression else "label", **CPU)

    header, *rows = read("p.csv")
    guesses = np.array(rows)[:, 0]
    score = dtrain("eval", MODEL, x="t.csv", **CPU).json()
    assert header == ["target"]
    if is_regression:
        guesses = guesses.astype("f4").astype("f8")
        assert metrics.r2_score(truth, guesses) > least
        figures = {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error}
        wanted = {key: [figure(truth, guesses)] for key, figure in figures.items()}
    else:
        assert np.mean(guesses == truth) > least
        dtrain("predict", MODEL, "t.csv", "q.csv", output="prob", **CPU)
        header, *rows = read("q.csv")
        assert header == classes == score["classes"]
        wanted = dict(
            zip(["precision", "recall", "f1"], metrics.precision_recall_fscore_support(truth, guesses), strict=False)
        )
        areas = [metrics.roc_auc_score(truth == k, p) for k, p in zip(classes, np.array(rows, "f8").T, strict=True)]
        wanted |= {"auc": areas[1] if len(classes) == 2 else np.mean(areas), "error": np.mean(guesses != truth)}
    for key, value in wanted.items():
        assert_allclose(score[key], value, rtol=0, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.usefixtures("brisk_mpirun")
def test_a_table_trains_as_its_arrays_do(dtrain, ranks):
    np.save("x.npy", X)
    np.save("y.npy", LABELS)
    dtrain(train_x="x.npy", train_y="y.npy", valid_split=0.25, ranks=ranks, **QUICK)
    wanted = weights()
    train(dtrain, text(), valid_split=0.25, ranks=ranks)
    assert weights() == wanted
    names = {key: json.loads(read_metadata(MODEL)[f"{key}_names"]) for key in ("input", "target", "class")}
    assert names == {"input": HEADER[:3], "target": ["kind"], "class": CLASSES}


@pytest.mark.usefixtures("brisk_mpirun")
def test_a_table_resumes_on_several_ranks(dtrain):
    """Only the checkpoint then tells the order of the columns, the targets and that gaps are filled."""
    train(dtrain, text(), missing="mean", out="base")
    write("back.csv", text([row[::-1] for row in changed(3, 1, "NA")], HEADER[::-1]))
    keys = {"init": "base/model.safetensors", "train": "back.csv", "bunch": 8, "ranks": 3, **CPU}
    keys |= {"valid_split": 0.25, "stratify": True, "class_weights": "balanced", "patience": 5}
    dtrain(**keys, epochs=2, out="unbroken")
    dtrain(**keys, epochs=1, out="run")
    assert "resuming" in dtrain(**keys, epochs=2, out="run").stderr
    assert Path(MODEL).read_bytes() == Path("unbroken/model.safetensors").read_bytes()


def test_numbers_get_the_bits_that_python_gives(dtrain):
    """The model keeps each column's mean in float64, and that of one row is the row."""
    scales = 10.0 ** RNG.integers(-35, 35, 3000)
    forms = ["%r", "%.18e", "%.6g", "%.25e", "%.3f"]
    cells = [forms[i % 5] % value for i, value in enumerate((RNG.normal(size=3000) * scales).tolist())]
    cells += [
        "9007199254740993",
        "9007199254740992.5",
        "0.000000000000000000001234",
        "1e23",
        "1.5D+02",
        "+.5",
        "5.",
        "−2.5",
    ]
    train(
        dtrain,
        text([[*cells, "1"]], [*(f"c{i}" for i in range(len(cells))), "kind"]),
        net="dense:1",
        normalize="none",
        lr=0,
        init_gain=0,
    )
    wanted = [float(cell.replace("D", "e").replace("−", "-")) for cell in cells]
    assert json.loads(read_metadata(MODEL)["input_fill"]) == wanted


# ---- Files as programs save them ----

NUMBERED = [[str(i + 1), *row] for i, row in enumerate(ROWS)]
QUOTED = [[f'"{row[0]}"', *row[1:-1], f'"{row[-1]}"'] for row in NUMBERED]
QUOTED_HEADER = [f'"{name}"' for name in HEADER]
COMMAS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
SAVED = {
    "excel.CSV": "\ufeff" + text(end="\r\n") + ",,,\r\n,,,\r\n",
    "german-excel.csv": "Messung 3, Labor 2;;;\n;;;\n" + text(COMMAS, separator=";"),
    "german-sheets.csv": text([[f'"{cell}"' for cell in row] for row in COMMAS]),
    "sep.csv": "sep=|\n" + text(separator="|"),
    "old-mac.tsv": text(separator="\t", end="\r").rstrip(),
    "padded.csv": text(header=[name.upper() for name in HEADER], separator=" , ", end=",\n\n"),
    "instrument.csv": "Date,2024-01-05\nRows,24\n\nsizes,,other,\n" + text(),
    "pandas.csv": text(NUMBERED, ["", *HEADER]),
    "multi-index.csv": text([[str(k), *row] for k, row in zip(LABELS, NUMBERED, strict=True)], ["", "", *HEADER]),
    "pandas-twice.csv.gz": text([[row[0], *row] for row in NUMBERED], ["", "Unnamed: 0", *HEADER]),
    "write.csv": text(QUOTED, ['""', *QUOTED_HEADER]),
    "write.table.txt": text(QUOTED, QUOTED_HEADER, " "),
    "savetxt.dat": "# run 7\n# "
    + text(
        [[f"{float(cell):.18e}" for cell in row[:3]] + [f'"{row[3]}"'] for row in ROWS], ["a", "b", "c", "kind"], " \t "
    ),
    "title.dat": "Five words above a table\n" + text([[*row[:3], f'"{row[3]}"'] for row in ROWS], QUOTED_HEADER, " "),
    "magic.csv": text(header=["PAR1", "vec", "[mm]", "kind"]),
}


def test_saved_forms_give_the_clean_file_s_model(dtrain):
    train(dtrain, text())
    wanted = weights()
    for name, content in SAVED.items():
        dtrain(train=write(name, content), y_columns="kind", **QUICK)
        assert weights() == wanted, name
    write("x.txt", text([row[:3] for row in ROWS], None, "   "))
    write("back.csv", text([row[::-1] for row in ROWS], HEADER[::-1]))
    write("part1.csv", text(ROWS[:2]))
    write("part2.csv", text([row[::-1] for row in ROWS[2:]], HEADER[::-1]))
    for keys in (
        {"train": write("bare.csv", text(header=None)), "y_columns": 4},
        {"train": write("id.csv", text(NUMBERED, ["id", *HEADER])), "y_columns": 5, "x_columns": "2-4"},
        {"train": "id.csv", "y_columns": "kind", "ignore_columns": "id"},
        {"train": write("nm.csv", text(header=["400", "410.5", "420", "kind"])), "y_columns": "kind"},
        {"train": "part*.csv", "y_columns": 4},
        {"train_x": "x.txt", "train_y": write("y.csv", text([row[3:] for row in ROWS], ["kind"]))},
        {
            "train_x": "x.txt",
            "train_y": write("series.csv", text([[str(i), str(k)] for i, k in enumerate(LABELS)], ["", "0"])),
        },
        {"train_x": "t.csv", "train_y": "t.csv", "y_columns": 4},
        {"train": "back.csv", "y_columns": "kind", "x_columns": ",".join(HEADER[:3])},
    ):
        dtrain(**keys, **QUICK)
        assert weights() == wanted, keys


THOUSANDS = [["1", "2", f"{int(row[2]):,}", row[3]] for row in ROWS]
REFUSED = [
    (text(changed(3, 1, "")), r"line 5, column 2 \('sepal width'\).*missing=drop"),
    (text(changed(0, 0, "about 3")), "line 2, column 1.*'about 3' is not a number"),
    (text(changed(9, 0, "#DIV/0!")), "line 11.*spreadsheet's error"),
    (text(changed(9, 0, "#N/A")), "line 11.*missing"),
    (text(changed(9, 3, "NA")), "line 11, column 4.*missing"),
    (text(changed(9, 1, "-Inf")), "line 11.*infinity"),
    (text(changed(9, 2, '"1,234.5"')), "line 11.*thousands separators"),
    (text(changed(9, 2, '"1,234"')), "line 11.*has a comma.*line 2 has a point"),
    (text(changed(9, 2, "1,234")), "line 11: the row has 5 cells"),
    (text(THOUSANDS, separator="\t"), "line .*could be a decimal mark.*decimal=comma"),
    (text(THOUSANDS, separator=";").replace(",", "."), "line .*could be a decimal mark.*decimal=point"),
    (text(changed(9, 3, '"setosa')).replace("Émile", '"Émile"'), "line 11: a quote"),
    (text()[:-12], "line 25: the row has"),
    (text([["kg", "cm", "n", ""], *ROWS]), "line 2.*units"),
    (text() + text(), "line 26.*second header"),
    (text([[*row, "seen"] for row in ROWS], [*HEADER, "note"]), r"\('note'\).*ignore_columns"),
    (text(header=["mass", "mass", "count", "kind"]), "columns 1 and 2 are both called 'mass'"),
    (text(header=[*HEADER[:3], "kinds"]), "no column 'kind'.*nearest is 'kinds'"),
    (text(header=HEADER[1:]), "line 1: this is neither a row nor a header"),
    (text(changed(0, 0, "x"), None), "line 1.*header=false"),
    (text([]), "header but no rows"),
    (text().encode("cp1252"), "line 3.*not UTF-8"),
    (text().encode("utf-16"), "UTF-16"),
    (text(changed(20, 0, "1\0")), "line 22.*NUL"),
    (gzip.compress(text().encode())[:-9], "cut off"),
    (text(changed(9, 3, "Setosa")), "4 classes.*dense:4"),
    ("<!DOCTYPE html>\n<p>Sign in", "web page"),
]


def test_what_could_be_misread_is_refused_with_its_cause(dtrain):
    for content, words in REFUSED:
        message = dtrain.refuses(train=write("t.csv", content), y_columns="kind", **QUICK)
        assert re.search(words, message), message
    assert "y_columns=4" in dtrain.refuses(train=write("t.csv", text()), **QUICK)
    write("nm.csv", text(NUMBERED, ["id", "400", "410", "420", "kind"]))
    assert "header=true" in dtrain.refuses(train="nm.csv", y_columns=5, **QUICK)
    assert "'id' counts the rows" in dtrain(train="nm.csv", y_columns=5, header="true", **QUICK).stderr
    assert "line 11: 'Setosa' and 'setosa'" in train(dtrain, text(changed(9, 3, "Setosa")), net="dense:4").stderr
    train(dtrain, text(THOUSANDS, separator="\t"), decimal="comma")
    assert json.loads(read_metadata(MODEL)["input_fill"])[2] == pytest.approx(
        np.mean(np.where(X[:, 2] < 1000, X[:, 2], X[:, 2] / 1000))
    )


@pytest.mark.parametrize(
    ("header", "scale"),
    [([2019, 2020, 2021], 1), ([0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0], 1), ([4, 5, 6, 7, 8, 0], 0.1)],
)
def test_a_header_of_numbers_alone_is_not_taken_for_a_row(dtrain, header, scale):
    values = (np.random.default_rng(2).normal(size=(30, len(header))) * scale).astype("f4")
    rows = [list(map(repr, row)) for row in values.tolist()]
    write("t.csv", text(rows, list(map(str, header))))
    assert re.search("line 1.*header=true", dtrain.refuses("convert", "t.csv", "x.npy"))
    dtrain("convert", "t.csv", "x.npy", header="true")
    assert "line 1 is the first row" in dtrain("convert", write("bare.csv", text(rows, None)), "bare.npy").stderr
    assert_array_equal(np.load("x.npy"), values)
    assert_array_equal(np.load("bare.npy"), values)


def test_classes_that_are_numbers_until_far_down(dtrain):
    content = text([[*row[:3], name] for name in ("1", "2", "3+") for row in ROWS * 6])
    message = dtrain.refuses(train=write("t.csv", content), y_columns="kind", **QUICK)
    assert re.search("line 290.*labels=classes", message)
    train(dtrain, content, labels="classes")
    score = dtrain("eval", MODEL, x="t.csv", **CPU).json()
    assert score["classes"] == ["1", "2", "3+"] and np.sum(score["confusion"], axis=1).tolist() == [144] * 3
    assert "values, end it with dense:1" in dtrain.refuses(
        train="t.csv", y_columns="count", ignore_columns="kind", **QUICK
    )


def test_a_table_past_the_limits_is_refused_at_its_start(dtrain):
    write("wide.csv", "1," * 2**20 + "1\n")
    assert "limit of 1048576" in dtrain.refuses("inspect", "wide.csv")
    write("long.csv", "a,b\n" + "1,2\n" * 300 + "1," + "x" * 2**24 + "\n")
    assert "limit of 16 MiB" in dtrain.refuses("convert", "long.csv", "x.npy", x_columns="a")
    write("ids.csv", "a,kind\n" + "".join(f"1,n{i}\n" for i in range(2**16 + 1)))
    assert "limit of 65536" in dtrain.refuses(train="ids.csv", y_columns="kind", **QUICK)
    with open(write("huge.csv", text(ROWS * 1000)), "ab") as file:
        file.truncate(2**43)
    assert "Save it as .npy" in dtrain.refuses(train="huge.csv", y_columns="kind", **QUICK)
    Path("huge.csv").unlink()


# ---- Other files are read to fit the model ----


def test_predict_finds_its_columns(dtrain):
    train(dtrain, text())
    wanted = predict(dtrain, text(), output="prob")
    assert wanted[0] == CLASSES
    backwards = [["x y", *row[2::-1]] for row in ROWS]
    assert predict(dtrain, text(backwards, ["note", "COUNT", "sepal width", "mass"]), output="prob") == wanted
    assert predict(dtrain, text(), output="prob", x_columns="count,mass,sepal width") == wanted
    assert predict(dtrain, text(header=["a", "b", "c", "d"]), output="prob", x_columns="a,b,c") == wanted
    assert predict(dtrain, text([row[:3] for row in ROWS], None), output="prob") == wanted
    for content, words in (
        (text(header=["weight", *HEADER[1:]]), "no column 'mass'"),
        (text(header=None), "4 columns for"),
    ):
        assert words in dtrain.refuses("predict", MODEL, write("in.csv", content), "q.csv")


@pytest.mark.parametrize("names", [CLASSES, ["-1", "2", "10"]])
def test_validation_keeps_the_columns_and_classes_of_training(dtrain, names):
    rows = [[*row[:3], names[k]] for row, k in zip(ROWS, LABELS, strict=True)]
    write("v.csv", text([row[::-1] for row in rows if row[3] != names[0]], HEADER[::-1]))
    train(dtrain, text(rows), y_columns=4, valid_split=0.25, stratify=True, class_weights="balanced")
    train(dtrain, text(rows), y_columns=4, valid="v.csv")
    assert json.loads(read_metadata(MODEL)["class_names"]) == names
    np.save("x.npy", X[LABELS > 0])
    np.save("y.npy", LABELS[LABELS > 0])
    by_place = dtrain("eval", MODEL, x="x.npy", y="y.npy", **CPU)
    assert f"are taken for '{names[0]}', " in by_place.stderr
    wanted = by_place.json()
    assert dtrain("eval", MODEL, x="v.csv", **CPU).json() == wanted
    assert read_metrics("run")[0]["valid_loss"] == pytest.approx(wanted["loss"], rel=1e-5)
    assert {label for (label,) in predict(dtrain, text(rows), output="label")[1:]} <= set(names)
    assert "class '7'" in dtrain.refuses("eval", MODEL, x=write("u.csv", text([*rows, ["1", "2", "3", "7"]])))

    first = weights()
    dtrain("run/recipe.ini", out="run", overwrite=True, **CPU)
    assert weights() == first
    dtrain(init=MODEL, train="v.csv", out="tuned", epochs=1, **CPU)
    assert all(
        read_metadata("tuned/model.safetensors")[key] == read_metadata(MODEL)[key]
        for key in ("input_names", "class_names")
    )


def test_new_layers_get_the_new_data_s_classes(dtrain):
    train(dtrain, text(), net="dense:4 dense:3")
    write("two.csv", text([row for row in ROWS if row[3] != CLASSES[0]]))
    dtrain(
        init=MODEL, init_layers=1, train="two.csv", y_columns="kind", net="dense:4 dense:2", out="new", epochs=1, **CPU
    )
    assert json.loads(read_metadata("new/model.safetensors")["class_names"]) == CLASSES[1:]


def test_labels_from_zero_keep_their_numbers(dtrain):
    train(dtrain, text([[*row[:3], f"{k * 3 // 2}.0"] for row, k in zip(ROWS, LABELS, strict=True)]), net="dense:4")
    assert json.loads(read_metadata(MODEL)["class_names"]) == ["0", "1", "2", "3"]


def test_missing_values(dtrain):
    gappy = changed(3, 1, "NA")
    train(dtrain, text(ROWS[:3] + ROWS[4:]))
    wanted = weights()
    train(dtrain, text([*gappy, ["", "1", "1", "only here"]]), missing="drop")
    assert weights() == wanted
    assert "line 5" in dtrain.refuses("predict", MODEL, "t.csv", "q.csv")
    assert [row[0] for row in predict(dtrain, text(gappy[:5]), missing="drop")] == ["line", "2", "3", "4", "6"]
    np.save("y.npy", LABELS)
    assert "one file of a pair" in dtrain.refuses(
        train_x="t.csv", train_y="y.npy", ignore_columns="kind", missing="drop", **QUICK
    )

    filled = changed(3, 1, repr(sum(np.delete(X[:16, 1], 3).tolist()) / 15))
    ranges = {"train_range": "0-15", "valid_range": "16-23"}
    train(dtrain, text(filled), **ranges)
    wanted = weights()
    train(dtrain, text(gappy), missing="mean", **ranges)
    assert weights() == wanted
    assert predict(dtrain, text(gappy[2:5])) == predict(dtrain, text(filled[2:5]))


def test_text_stays_text_in_a_spreadsheet(dtrain):
    names = ["+1", '=HYPERLINK("a","b")', "@x;y\nz"]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [[*HEADER[:3], "-a"], *([*row[:3], names[k]] for row, k in zip(ROWS, LABELS, strict=True))]
        )
    content = Path("in.csv").read_bytes()
    train(dtrain, content, y_columns=4)
    safe = ["+1", "'" + names[1], "'" + names[2]]
    assert predict(dtrain, content, output="prob")[0] == safe
    header, *rows = predict(dtrain, content, output="label")
    assert header == ["'-a"] and {label for (label,) in rows} <= set(safe)


def test_values_keep_their_names(dtrain):
    train(dtrain, text(), y_columns="count,mass", ignore_columns="kind", net="dense:2", normalize="both")
    assert predict(dtrain, text())[0] == ["count", "mass"]
    dtrain("convert", "t.csv", "x.npy", ignore_columns=4)
    assert_array_equal(np.load("x.npy"), X.astype("f4"))


def test_a_pfile_holds_inputs_and_labels(dtrain):
    write_pfile(Path("a.pfile"), [X], [LABELS[:, None]])
    dtrain(train_x="a.pfile", train_y="a.pfile", **QUICK)
    wanted = weights()
    dtrain(train="a.pfile", **QUICK)
    assert weights() == wanted
    np.save("x.npy", X)
    assert "train_x and train_y" in dtrain.refuses(train="x.npy", **QUICK)
