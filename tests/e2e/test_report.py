"""report.html and `dtrain report`."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

from files import read_metrics, write_npy


class Page(HTMLParser):
    """The tags, the tables as rows of text by their class, and each chart's lines as arrays of points."""

    def __init__(self, run, name="report.html"):
        super().__init__()
        self.tags, self.attributes, self.tables, self.charts = set(), set(), {}, {}
        self.cell = None
        self.feed((run / name).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.attributes |= set(attrs)
        if tag == "table":
            self.rows = self.tables.setdefault(attrs["class"].split()[0], [])
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.cell = ""
        elif tag == "svg":
            self.lines = self.charts.setdefault(attrs.get("aria-label"), [])
        elif tag == "polyline":
            self.lines.append(np.array([point.split(",") for point in attrs["points"].split()], float))

        elif "dots" in attrs.get("class", ""):
            self.lines.append(np.array(re.findall(r"M(.*?),(.*?)h0", attrs["d"]), float))

    def handle_data(self, data):
        if self.cell is not None:
            self.cell += data

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(self.cell)
            self.cell = None


@pytest.fixture
def train(dtrain, tmp_path):
    def run(out, classes=3, **keys):
        random = np.random.default_rng(0)
        labels = np.arange(210) % classes
        x = write_npy(tmp_path / "<i>x.npy", random.normal(labels[:, None], size=(210, 5)).astype(np.float32))
        y = write_npy(tmp_path / "y.npy", labels)
        defaults = {"net": f"dense:8 tanh dense:{classes}", "valid_x": x, "valid_y": y, "epochs": 4, "bunch": 10}
        dtrain(device="cpu", threads=1, out=out, **{"train_x": x, "train_y": y, **defaults, **keys})
        return tmp_path / out

    return run


def test_a_run_ends_with_its_report(dtrain, train):
    run = train("run", ranks=2, log_every=7, lr="0.1,0.1,0.1,9")
    page = Page(run)
    valid, _training = page.charts["Loss, with training dashed"]
    losses = [line["valid_loss"] for line in read_metrics(run)]
    assert np.corrcoef(valid[:, 1], losses)[0, 1] < -0.9999  # y runs down the page
    assert len(page.charts["Training loss by step"][0]) == len(read_metrics(run, "step"))
    assert {"Validation error, %", "Learning rate", "Throughput, rows a second"} < set(page.charts)
    assert ["0", "dense:8", "8", "48"] in page.tables["layers"]
    assert ["ranks 0\N{EN DASH}1", "CPU, 1 thread"] in page.tables["ranks"]
    assert ["bunch", "10"] in page.tables["settings"]
    assert np.argmin(losses) < 3

    best = dtrain("eval", run / "best.safetensors", x="<i>x.npy", y="y.npy", device="cpu").json()
    assert [[int(cell) for cell in row[1:]] for row in page.tables["confusion"][1:]] == best["confusion"]
    figures = np.array(page.tables["figures"][1:], float)[:, 1:].T
    assert figures == pytest.approx(np.array([best["precision"], best["recall"], best["f1"]]), abs=1e-4)
    assert float(dict(zip(*page.tables["ranking"], strict=True))["AUC"]) == pytest.approx(best["auc"], abs=1e-4)
    (curve,) = page.charts["ROC"]
    false_rate, true_rate = ((curve - curve[0]) / (curve[-1] - curve[0])).T
    area = np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2
    assert area == pytest.approx(best["auc"], abs=0.005)


def test_values_get_a_parity_plot_for_each_output(train, tmp_path):
    targets = np.c_[np.arange(210) % 3 * 40, np.arange(210) % 3 / 1000 - 76432.1]
    path = write_npy(tmp_path / "values.npy", targets)
    run = train("run", net="dense:2", train_y=path, valid_y=path, normalize="both")
    page, best = Page(run), json.loads((run / "run.json").read_text())["best"]
    assert [row[0] for row in page.tables["figures"]] == ["output", "y1", "y2"]
    figures = np.array([row[1:] for row in page.tables["figures"][1:]], float).T
    assert figures == pytest.approx(np.array([best["r2"], best["mae"], best["rmse"]]), rel=1e-3)
    for dots, plot in zip(page.charts["Parity"], best["parity"], strict=True):
        assert np.corrcoef(dots[:, 0], plot["targets"])[0, 1] > 0.9999 and np.ptp(dots[:, 0]) > 100
        assert np.corrcoef(dots[:, 1], plot["predictions"])[0, 1] < -0.9999


def test_only_runs_that_measure_the_same_are_ranked_together(dtrain, train, tmp_path):
    shutil.copy(train("slow", lr=0.001).parent / "y.npy", tmp_path / "copy.npy")
    train("mse", loss="mse", lr=0.1)
    train("part", valid_range="0-29", lr=0.1)
    train("fast", valid_y="copy.npy", lr=0.1)
    own = (tmp_path / "slow/report.html").read_bytes()

    result = dtrain("report", "slow", "mse", "part", "fast", out="all.html")
    assert [line.split()[-1] for line in result.stdout.splitlines()[1:]] == ["fast", "slow", "mse", "part"]
    assert "differ in loss" in result.stderr and (tmp_path / "all.html").read_text().count("class='apart'") == 2
    assert "differ in validation data" in dtrain("report", "fast", "part", out=".").stderr
    assert "warning" not in dtrain("report", "slow", "fast", out=".").stderr
    assert ".html" in dtrain.refuses("report", "slow", out="slow/model.safetensors")
    assert (tmp_path / "slow/report.html").read_bytes() == own

    for normalize in "inputs", "both":
        train(normalize, net="dense:1", normalize=normalize)
    assert "normalisation" in dtrain("report", "inputs", "both").stderr


def test_other_inputs_rank_together_unless_they_drop_other_rows(dtrain, tmp_path):
    rows = [f"{i},{i % 7 if i % 5 else ''},{i % 3}.5" for i in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,y", *rows]))
    keys = {
        "net": "dense:1",
        "train": "t.csv",
        "valid_split": 0.3,
        "missing": "drop",
        "normalize": "inputs",
        "epochs": 1,
    }
    dtrain(**keys, y_columns="y", x_columns="a", out="plain")
    dtrain(**keys, y_columns="3", x_columns="a", out="numbered")
    dtrain(**keys, y_columns="y", x_columns="a", context=3, out="context")
    dtrain(**keys, y_columns="y", out="fewer")
    assert "warning" not in dtrain("report", "plain", "numbered", "context").stderr
    assert "differ in validation data" in dtrain("report", "plain", "fewer").stderr


MEASURE = """<iframe src="%s" style="border: 0; width: %dpx; height: 400px" onload="
  const page = this.contentDocument, height = page.documentElement.scrollHeight;
  page.querySelectorAll('details').forEach(fold => fold.open = true);
  const outside = [...page.body.querySelectorAll('*')].map(part => part.getBoundingClientRect())
    .filter(box => box.left < 0 || box.right > page.documentElement.clientWidth);
  document.body.append(`[%d, ${height}, ${outside.length}]`)"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_sweep_fits_two_screens_and_a_phone(dtrain, train, tmp_path):
    tail = "tanh dense:9 " * 8 + "tanh dense:10"
    runs = [train(f"sweep/{n}", 10, net=f"dense:{n + 1} {tail}", lr=0.003 * n, log_every=9) for n in range(12)]
    dtrain("report", *(f"sweep/{n}" for n in range(12)), out="sweep.html")
    assert {row[1] for row in Page(tmp_path, "sweep.html").tables["ranking"]} > {"dense:1 \N{HORIZONTAL ELLIPSIS}"}
    wide = train("a_long_name_" * 9, classes=60)
    frames = [("sweep.html", 1400), ("sweep.html", 390), (runs[0] / "report.html", 390)]
    frames += [(wide / "report.html", width) for width in (390, 920, 1400)]
    (tmp_path / "frames.html").write_text("".join(MEASURE % (*frame, i) for i, frame in enumerate(frames)))
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
    flags.append(f"--user-data-dir={tmp_path}/profile")
    shown = dtrain.spawn(["chromium", *flags, "--dump-dom", "frames.html"]).finish().stdout
    found = sorted(map(json.loads, re.findall(r"\[\d+, \d+, \d+]", shown)))
    assert [outside for _, _, outside in found] == [0] * len(frames)
    assert 800 < found[0][1] <= 2 * 800


def test_runs_are_ranked_on_the_same_axes_and_their_names_stay_text(dtrain, train):
    hostile = "<script>alert('&amp;\")"
    runs = [train("blind", valid_x=None, valid_y=None), train("slow", lr=0.001), train(hostile, lr=0.1)]
    lines = dtrain("report", "blind", "slow", hostile).stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["run", hostile, "slow", "blind"]
    assert float(lines[1].split()[0]) == pytest.approx(min(m["valid_loss"] for m in read_metrics(runs[2])), rel=1e-5)

    page = Page(runs[0])
    assert [len(line) for line in page.charts["Training loss"]] == [4, 4, 4]
    assert [row[0] for row in page.tables["ranking"][1:]] == [hostile, "slow", "blind"]
    assert page.tables["ranking"][0][:4] == ["run", "valid_x", "valid_y", "lr"]
    assert [row[3] for row in page.tables["ranking"][1:]] == ["0.1", "0.001", "0.01"]
    assert ["bunch", "10"] in page.tables["settings"] and "lr" not in dict(page.tables["settings"])
    assert not page.tags & {"script", "i", "link", "img"} and not page.attributes & {"src", "href"}


def test_names_from_a_table_stay_text(dtrain, tmp_path):
    names = sorted(["<script>alert(1)</script>", "<i>&amp;", "'><img src=x>", "Größe " * 9 + "x"])
    with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [[row % 4, names[row % 4], row / 7, row % 5] for row in range(80)]
        csv.writer(file).writerows([["a", "kind", names[1], "b"], *rows])
    keys = {"train": "table.csv", "valid_split": 0.25, "x_columns": "a", "device": "cpu", "threads": 1}
    dtrain(**keys, y_columns="kind", net="dense:4", stratify=True, out="classes")
    dtrain(**keys | {"x_columns": "a,b"}, y_columns="kind", net="dense:4", stratify=True, out="more")
    dtrain(**keys, y_columns=names[1], net="dense:1", out="values")
    classes, values = Page(tmp_path / "classes"), Page(tmp_path / "values")
    assert [row[0] for row in classes.tables["figures"][1:]] == classes.tables["confusion"][0][1:] == names
    assert [sum(map(int, row[1:])) for row in classes.tables["confusion"][1:]] == [5] * 4
    assert values.tables["figures"][1][0] == names[1]

    assert "warning" not in dtrain("report", "classes", "more", out="all.html").stderr  # the same rows and targets
    dtrain("report", "classes", "values", out="all.html")
    for page in classes, values, Page(tmp_path, "all.html"):
        assert not page.tags & {"script", "i", "img"} and "src" not in page.attributes


def test_many_classes_get_their_commonest_errors(train):
    run = train("run", classes=70, epochs=1)
    matrix = np.array(json.loads((run / "run.json").read_text())["confusion"])
    np.fill_diagonal(matrix, 0)
    listed = np.array(Page(run).tables["errors"][1:], int)
    assert list(listed[:, 2]) == sorted(matrix.ravel())[:-21:-1] == list(matrix[listed[:, 0], listed[:, 1]])


def test_a_run_that_is_still_going(dtrain, train):
    run = train("run")
    for path in [*run.glob("*.safetensors"), run / "run.json"]:
        path.unlink()
    lines = [{"kind": "step", "step": step, "train_loss": 10.0 ** (-step / 1000)} for step in range(5000)]
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"kind": "ep')
    dtrain("report", run)
    (line,) = Page(run).charts["Training loss by step"]
    assert len(line) <= 400 and np.corrcoef(line.T)[0, 1] > 0.9999  # straight, on a logarithmic axis


def test_what_is_not_a_run_is_refused(dtrain, train):
    run = train("run")
    before = (run / "report.html").read_bytes()
    assert "nowhere is not a run folder" in dtrain.refuses("report", run, "nowhere")
    (run / "metrics.jsonl").write_text("garbage\n")
    assert "metrics.jsonl is damaged in line 1" in dtrain.refuses("report", run)
    assert (run / "report.html").read_bytes() == before


@pytest.mark.footprint
def test_a_report_takes_no_memory_for_a_long_run(dtrain, train):
    run = train("run")
    line = '{"kind": "step", "epoch": 1, "step": %d, "lr": 0.01, "train_loss": 0.5}\n'
    (run / "metrics.jsonl").write_text("".join(line % step for step in range(100_000)))
    dtrain("report", run, wrapper=["prlimit", f"--data={32 << 20}"], env={"OPENBLAS_NUM_THREADS": 1})
    assert 200 <= len(Page(run).charts["Training loss by step"][0]) <= 400
