"""Arrays mean what their owner meant, or dtrain says how it took them."""

import json
import pickle
import re
import sys
import zipfile

import numpy as np
import pytest

from files import read_metadata, read_safetensors, write_safetensors
from launcher import ROOT, is_sanitized

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(400, 2))
SIGNAL = Z @ [[0.6], [0.8]]
LINE = {"train_x": "x.npy", "train_y": "y.npy", "net": "dense:1", "bunch": 40, "lr": 0.1, "epochs": 6, "threads": 1}
CPU = {"device": "cpu", "threads": 1}
QUICK = {**LINE, **CPU, "epochs": 1, "lr": 0}
MODEL = "run/model.safetensors"


def warnings(result):
    return [line for line in result.stderr.splitlines() if line.startswith("dtrain: warning")]


def warning(result):
    (only,) = warnings(result)
    return only


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(x, y):
    np.save("x.npy", x)
    np.save("y.npy", y)


# ---- Columns that float32 cannot hold ----

WIDE = {
    "tiny targets": (Z, 2e-40 + 1e-41 * SIGNAL),
    "tinier targets": (Z, 1e-60 * SIGNAL),
    "offset targets": (Z, -76432.1 + 0.001 * SIGNAL),
    "offset inputs": (Z * [30, 1] + [1.7e9, 0], SIGNAL),
    "integers": (np.rint(Z * 3000).astype("i8") + 1_700_000_000_000, SIGNAL),
    "huge, by columns": (np.asfortranarray(Z * 1e45), 1e50 * SIGNAL),
}


@pytest.mark.parametrize("cache", [None, "4K"])
@pytest.mark.parametrize("case", WIDE)
def test_wide_columns_are_learnt(dtrain, device, case, cache):
    x, y = WIDE[case]
    save(x, y)
    keys = {"device": device, "precision": "fp32"}
    trained = dtrain(**LINE, **keys, normalize="both", valid_x="x.npy", valid_y="y.npy", cache=cache, out="run")
    assert ("streamed" in trained.stderr) == bool(cache) and "float32" not in trained.stderr
    assert dtrain("eval", MODEL, x="x.npy", y="y.npy", **keys).json()["loss"] < 1e-6
    dtrain("predict", MODEL, "x.npy", "p.npy", **keys)
    found = np.load("p.npy")
    assert found.dtype == (np.float32 if y is SIGNAL else np.float64)
    assert abs(found - y).max() < 1e-2 * y.std()


def test_wide_statistics_survive_ranks_csv_and_numpy(dtrain, brisk_mpirun):
    x, y = WIDE["offset inputs"][0], WIDE["offset targets"][1]
    save(x, y)
    keys = {**LINE, **CPU, "normalize": "both"}
    dtrain(**{**keys, "epochs": 1}, out="run")
    dtrain(**keys, out="run", ranks=2)
    assert json.loads(read_metadata(MODEL)["target_mean"])[0] == pytest.approx(y.mean(), abs=1e-9)
    dtrain("predict", MODEL, "x.npy", "p.csv", **CPU)
    assert abs(np.loadtxt("p.csv", skiprows=1) - y[:, 0]).max() < 1e-5
    if is_sanitized():
        pytest.skip("Python cannot load a library that has a sanitizer")
    for rows, wanted in ((x, y), (x[0], y[:1])):
        np.save("rows.npy", rows)
        script = dtrain.spawn([sys.executable, "-B", ROOT / "examples/load_model.py", MODEL, "rows.npy", "q.npy"])
        assert script.finish().returncode == 0
        assert np.load("q.npy").shape == wanted.shape and abs(np.load("q.npy") - wanted).max() < 1e-5


@pytest.mark.parametrize(
    ("case", "normalize", "file"),
    [("offset inputs", None, "x.npy"), ("offset targets", "inputs", "y.npy"), ("tiny targets", None, "y.npy")],
)
def test_wide_columns_without_normalize_get_a_warning(dtrain, case, normalize, file):
    save(*WIDE[case])
    assert re.search(f"{file}.*column 0.*float32.*normalize=", warning(dtrain(**QUICK, normalize=normalize)))
    assert "float32" in warning(dtrain("convert", file, "narrow.npy"))


@pytest.mark.parametrize("out", ["narrow.pfile", "narrow.htk"])
def test_large_integers_get_it_where_convert_makes_floats_of_them(dtrain, out):
    np.save("times.npy", np.arange(60, dtype=np.int32).reshape(20, 3) + 1_700_000_000)
    assert "float32" in warning(dtrain("convert", "times.npy", out))
    assert not warnings(dtrain("convert", "times.npy", "same.npy"))


def test_exact_or_constant_columns_are_not_wide(dtrain):
    jitter = 0.1 + np.spacing(0.1) * (np.arange(400) % 2)
    save(np.column_stack([2000 + np.arange(400) % 9, jitter]), SIGNAL)
    assert not warnings(dtrain(**QUICK))
    dtrain(**QUICK, normalize="both", out="run")
    described = read_metadata(MODEL)
    assert "input_dtype" not in described and json.loads(described["input_inverse_std"])[1] == 1


def test_ordinary_doubles_train_as_their_floats(dtrain, tmp_path):
    for dtype in ("f4", "f8"):
        save(Z.astype(dtype), SIGNAL.astype(dtype))
        dtrain(**{**QUICK, "lr": 0.1}, normalize="both", out=dtype)
    assert (tmp_path / "f4/model.safetensors").read_bytes() == (tmp_path / "f8/model.safetensors").read_bytes()


# ---- Shards ----


def shards(names, target_name):
    for number, name in enumerate(names):
        np.save(f"x{name}.npy", Z[number::20])
        np.save(f"y{target_name(name)}.npy", SIGNAL[number::20])
    return {**LINE, **CPU, "train_x": "x*.npy", "train_y": "y*.npy", "out": "run"}


def test_globs_pair_in_natural_order(dtrain):
    trained = dtrain(**{**shards(range(1, 13), "{}_y".format), "epochs": 10})
    assert "x2.npy with y2_y.npy" in trained.stderr and not warnings(trained)
    assert dtrain("eval", MODEL, x="x*.npy", y="y*.npy", **CPU).json()["loss"] < 1e-6


@pytest.mark.parametrize(
    ("names", "target_name", "pair"),
    [
        ([1, 2, 3], lambda n: n + (n == 3), "x3.npy is paired with y4.npy"),
        (["a", "a_b"], "{}_y".format, "xa.npy is paired with ya_b_y.npy"),
    ],
)
def test_names_that_disagree_get_a_warning(dtrain, names, target_name, pair):
    assert pair in warning(dtrain(**shards(names, target_name)))


def test_a_run_from_before_natural_order_resumes_in_byte_order(dtrain, tmp_path):
    keys = shards(range(1, 13), str)
    dtrain(**{**keys, "out": "whole", "epochs": 2}, glob_order="bytes")
    dtrain(**{**keys, "epochs": 1}, glob_order="bytes")
    recipe = tmp_path / "run/recipe.ini"
    recipe.write_text(recipe.read_text().replace("glob_order = bytes\n", ""))
    dtrain(**{**keys, "epochs": 2})
    assert (tmp_path / MODEL).read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


# ---- Guesses about inputs and targets ----


@pytest.mark.parametrize(("peak", "warns"), [(1, True), (16, True), (255, False)])
def test_the_scale_of_bytes_is_logged(dtrain, peak, warns):
    save((Z > 0).astype("u1") * peak, SIGNAL)
    trained = dtrain(**QUICK)
    assert "1/255" in trained.stderr
    assert [f"is {peak}." in line and "input_scale=1" in line for line in warnings(trained)] == [True] * warns
    assert not warnings(dtrain(**QUICK, input_scale=1, out="told"))


@pytest.mark.parametrize(
    ("shape", "warns"),
    [((8, 8, 4), True), ((9, 7, 2), True), ((6, 6, 13), True), ((4, 8, 8), False), ((4, 4, 9), False)],
)
def test_channels_that_may_come_last(dtrain, shape, warns):
    save(np.ones((8, *shape), "f4"), SIGNAL[:8])
    assert ["layout=hwc" in line for line in warnings(dtrain(**QUICK))] == [True] * warns
    assert not warnings(dtrain(**QUICK, layout="hwc", out="told"))


@pytest.mark.parametrize(
    ("y", "net"),
    [
        ((SIGNAL > 0) * 1.0, "dense:1 sigmoid"),
        ((SIGNAL > 0) * 1, "dense:1"),
        (np.eye(2)[np.arange(400) % 2], "dense:2"),
    ],
)
def test_labels_that_are_taken_as_values(dtrain, y, net):
    save(Z, y)
    keys = {**QUICK, "net": net}
    assert re.search("mse and no error rate.*labels=classes", warning(dtrain(**keys)))
    assert not warnings(dtrain(**keys, labels="values", out="told"))


@pytest.mark.parametrize(
    ("keys", "measured"),
    [({}, False), ({"normalize": "both"}, True), ({"normalize": "both", "statistics": "init"}, False)],
)
def test_a_typed_normalize_wins_over_init(dtrain, tmp_path, keys, measured):
    save(Z, SIGNAL)
    dtrain(**QUICK, normalize="both", out="base")
    save(Z + 5, SIGNAL + 100)
    dtrain(**QUICK, **keys, init="base/model.safetensors", out="run")
    described = read_metadata(MODEL)
    assert json.loads(described["target_mean"]) == pytest.approx(SIGNAL.mean(0) + 100 * measured, abs=1e-4)
    assert json.loads(described["input_mean"]) == pytest.approx(Z.mean(0) + 5 * measured, abs=1e-4)
    assert not warnings(dtrain("run/recipe.ini", **CPU, out="again"))
    assert (tmp_path / "again/model.safetensors").read_bytes() == (tmp_path / MODEL).read_bytes()


# ---- What a file is ----


def test_predict_writes_by_the_ending(dtrain, tmp_path):
    save(Z, np.arange(400) % 3)
    dtrain(**{**QUICK, "net": "dense:3"}, out="run")
    for output, name, header in (
        ("raw", "p.csv", "y1,y2,y3"),
        ("prob", "p.TSV", "0\t1\t2"),
        ("label", "l.csv", "label"),
    ):
        dtrain("predict", MODEL, "x.npy", name, output=output, **CPU)
        dtrain("predict", MODEL, "x.npy", f"{output}.npy", output=output, **CPU)
        first, *lines = (tmp_path / name).read_text().splitlines()
        wanted = np.load(f"{output}.npy")
        assert first == header
        assert (np.loadtxt([line.replace(",", " ") for line in lines], wanted.dtype) == wanted).all()
    for name in ("p.npz", "p.h5", "p.json", "p.xlsx", "p.npy.gz", "p.pt", "p.txt", "p.mat", "p.png"):
        assert ".npy or .csv" in dtrain.refuses("predict", MODEL, "x.npy", name) and not (tmp_path / name).exists()


def zipped(member):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, "content")

    return write


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a", b"\x89HDF\r\n\x1a\n" + bytes(200), "HDF5"),
        ("a", zipped("x.npy"), r"damaged \.npy header"),
        ("a", zipped("[Content_Types].xml"), "Excel.*read_excel"),
        ("a.bin", zipped("model/data.pkl"), "PyTorch.*safetensors"),
        ("a", zipped("readme"), "zip archive.*unzip"),
        ("a", b"PAR1\x15\x04" + bytes(200), "Parquet.*read_parquet"),
        ("a.mat", b"MATLAB 5.0 MAT-file".ljust(200), "MATLAB.*loadmat"),
        ("a", pickle.dumps([1.5] * 40), "pickle"),
        ("a", b"\x89PNG\r\n\x1a\n" + bytes(200), "PNG"),
        ("a", b"\xff\xd8\xff\xe0\x00\x10JFIF" + bytes(200), "JPEG"),
        ("a", b"utt1 \0BFM \x04" + bytes(200), "utt1.*header is damaged|no key"),
        ("a.scp", b"a.htk\nb.htk\n", "list of files.*convert"),
        ("a.npy", np.array(["cat", "dog"]), "is text.*numpy.unique"),
        ("a.npy", np.array(["cat", "dog"], object), "objects.*numpy.unique"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(dtrain, tmp_path, name, content, words):
    save(Z, SIGNAL)
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif isinstance(content, np.ndarray):
        np.save(name, content)
    else:
        content(name)
    assert re.search(words, dtrain.refuses(**{**QUICK, "train_y": name}))


# ---- State dicts ----

SHAPES = [(6, 4), (6, 6), (6, 6), (3, 6)]
LAYERS = [(RNG.normal(size=shape).astype("f4"), RNG.normal(size=shape[0]).astype("f4")) for shape in SHAPES]
NET = "dense:6 relu dense:6 relu dense:6 relu dense:3"


def state_dict(names, more=None):
    tensors = {
        f"{name}.{part}": LAYERS[i][j] for i, name in enumerate(names) for j, part in enumerate(("weight", "bias"))
    }
    write_safetensors("dict.safetensors", dict(sorted({**tensors, **(more or {})}.items())))


def is_in_order(path, layers=4):
    found = read_safetensors(path)
    return all(
        (found[f"{2 * i}.{p}"] == LAYERS[i][j]).all() for i in range(layers) for j, p in enumerate(("weight", "bias"))
    )


def convert(dtrain, **keys):
    return dtrain("convert", "dict.safetensors", "m.safetensors", net=NET, overwrite=True, **keys)


@pytest.mark.parametrize("names", [["stem", "layer2", "layer10", "head"], ["z", "b.1.fc2", "b.2.fc1", "a"]])
def test_layers_pair_by_shape_and_number(dtrain, names):
    state_dict(names)
    converted = convert(dtrain)
    assert is_in_order("m.safetensors") and not warnings(converted)
    assert f"{names[2]} goes to position 4, dense:6" in converted.stderr


def test_equals_without_numbers_take_init_names(dtrain):
    state_dict(["stem", "fc_in", "fc_hidden", "fc_out"])
    assert "init_names=fc_hidden,fc_in" in warning(convert(dtrain))
    assert not warnings(convert(dtrain, init_names="fc_in,fc_hidden")) and is_in_order("m.safetensors")
    assert "no such layer" in convert(dtrain, init_names="fc_inn", expect=2).stderr
    save(np.ones((8, 4)), Z[:8])
    keys = {**QUICK, "net": "dense:6 relu dense:6 relu dense:2", "init": "dict.safetensors", "init_layers": 2}
    trained = dtrain(**keys, init_names="fc_in.weight", out="run")
    assert is_in_order(MODEL, 2) and not warnings(trained) and re.search("left over.*fc_hidden", trained.stderr)


def test_leftover_tensors_are_named(dtrain):
    names, ones = ["fc1", "fc2", "fc3", "fc4"], np.ones(6, "f4")
    state_dict(names, {"temperature": ones})
    assert "temperature" in warning(convert(dtrain)) and is_in_order("m.safetensors")
    state_dict(names, {"bn.weight": ones, "bn.running_mean": ones})
    assert re.search("bn.running_mean,bn.weight.*BatchNorm", convert(dtrain, expect=2).messages[0])
