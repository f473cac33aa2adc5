"""report.html and `dtrain report`."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

from files import read_metrics, write_npy


class Page(HTMLParser):
    """The tags, the tables as rows of text by their class, and each chart's lines as arrays of points."""

    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.tables, self.charts = set(), set(), {}, {}
        self.cell = None
        self.feed((run / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.attributes |= set(attrs)
        if tag == "table":
            self.rows = self.tables.setdefault(attrs.get("class"), [])
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.cell = ""
        elif tag == "svg":
            self.lines = self.charts.setdefault(attrs.get("aria-label"), [])
        elif tag == "polyline":
            self.lines.append(np.array([point.split(",") for point in attrs["points"].split()], float))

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
        dtrain(train_x=x, train_y=y, device="cpu", threads=1, out=out, **{**defaults, **keys})
        return tmp_path / out

    return run


def test_a_run_ends_with_its_report(dtrain, train):
    run = train("run", ranks=2, log_every=7)
    page = Page(run)
    valid, _training = page.charts["Loss: validation, and training dashed"]
    losses = [line["valid_loss"] for line in read_metrics(run)]
    assert np.corrcoef(valid[:, 1], losses)[0, 1] < -0.9999  # y runs down the page
    assert len(page.charts["Training loss by step"][0]) == len(read_metrics(run, "step"))
    assert {"Validation error, %", "Learning rate", "Throughput, rows a second"} < set(page.charts)
    assert ["0", "dense:8", "8", "48"] in page.tables["layers"]
    assert ["ranks 0\N{EN DASH}1", "CPU, 1 thread"] in page.tables["ranks"]
    assert ["bunch", "10"] in page.tables["settings"]
    confusion = dtrain("eval", run / "model.safetensors", x="<i>x.npy", y="y.npy", device="cpu").json()["confusion"]
    assert [[int(cell) for cell in row[1:]] for row in page.tables["confusion"][1:]] == confusion


def test_runs_are_ranked_on_the_same_axes_and_their_names_stay_text(dtrain, train):
    hostile = "<script>alert('&amp;\")"
    runs = [train("blind", valid_x=None, valid_y=None), train("slow", lr=0.001), train(hostile, lr=0.1)]
    lines = dtrain("report", "blind", "slow", hostile).stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["run", hostile, "slow", "blind"]
    assert float(lines[1].split()[0]) == pytest.approx(min(m["valid_loss"] for m in read_metrics(runs[2])), rel=1e-5)

    page = Page(runs[0])
    assert [len(line) for line in page.charts["Training loss"]] == [4, 4, 4]
    assert [row[0] for row in page.tables["ranking"][1:]] == [hostile, "slow", "blind"]
    assert ["lr", "0.1", "0.001", "0.01"] in page.tables["settings"]
    assert not page.tags & {"script", "i", "link", "img"} and not page.attributes & {"src", "href"}


def test_many_classes_get_their_commonest_errors(train):
    run = train("run", classes=70, epochs=1)
    matrix = np.array(json.loads((run / "run.json").read_text())["confusion"])
    np.fill_diagonal(matrix, 0)
    listed = np.array(Page(run).tables["confusion"][1:], int)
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
