"""Which rows `dtrain train` takes from its files, what it refuses, and streaming."""

import os

import numpy as np
import pytest

from files import distance, read_metrics, write_npy, write_pfile, write_sparse_pfile
from usage import measure

LENGTHS = [30, 2, 45, 17, 60, 1, 38, 25, 52, 41]


def sentences(width, lengths=LENGTHS):
    random = np.random.default_rng(width)
    return [random.normal(size=(length, width)).astype(np.float32) for length in lengths]


@pytest.fixture
def train(dtrain, tmp_path):
    """Trains a small net, by default on x.pfile and y.pfile, and gives its run folder."""
    write_pfile(tmp_path / "x.pfile", sentences(5))
    write_pfile(tmp_path / "y.pfile", sentences(3))
    defaults = {"net": "dense:8 tanh dense:3", "train_x": "x.pfile", "train_y": "y.pfile", "bunch": 22, "epochs": 2}
    defaults |= {"device": "cpu", "threads": 1, "precision": "fp32"}

    def run(out, **keys):
        dtrain("train", **{**defaults, **keys}, out=out)
        return tmp_path / out

    run.refuses = lambda **keys: dtrain.refuses("train", **{**defaults, **keys}, out="refused")
    return run


def apart(a, b):
    return distance(a / "model.safetensors", b / "model.safetensors")


def valid_loss(run):
    return read_metrics(run)[-1]["valid_loss"]


# ---- Rows ----


def test_a_window_repeats_its_sentences_edge_frames(train, tmp_path, device):
    windows = [s[np.clip(np.arange(len(s))[:, None] + np.arange(-2, 3), 0, len(s) - 1)] for s in sentences(5)]
    write_npy(tmp_path / "spliced.npy", np.concatenate(windows).reshape(-1, 25))
    assert apart(train("a", context=5, device=device), train("b", train_x="spliced.npy", device=device)) < 1e-6


def test_lists_and_globs_are_one_file(train, tmp_path):
    for side, width in (("x", 5), ("y", 3)):
        for number, part in enumerate((slice(0, 3), slice(3, 4), slice(4, None))):
            write_pfile(tmp_path / f"{side}{number}.pfile", sentences(width)[part])
    keys = {"context": 3, "valid_split": 0.2, "normalize": "both"}
    parts = train("parts", train_x="x?.pfile", train_y="y0.pfile, y[12].pfile", **keys)
    assert apart(parts, train("whole", **keys)) == 0
    assert "partner" in train.refuses(train_x="x?.pfile", train_y="y1.pfile,y0.pfile,y2.pfile")
    assert "No file matches z*.pfile" in train.refuses(train_x="z*.pfile")
    assert "y.pfile (3 values)" in train.refuses(train_x="x.pfile,y.pfile")


def test_a_name_with_a_comma_and_brackets_is_a_name(train, tmp_path):
    write_pfile(tmp_path / "take [1], final.pfile", sentences(5))
    assert apart(train("odd", train_x="take [1], final.pfile"), train("plain")) == 0


def test_ranges_count_sentences_of_a_pfile_and_rows_of_other_files(train, tmp_path):
    for side, width in (("x", 5), ("y", 3)):
        write_npy(tmp_path / f"{side}.npy", np.concatenate(sentences(width)))
        write_pfile(tmp_path / f"train-{side}.pfile", sentences(width)[1:5])
        write_pfile(tmp_path / f"valid-{side}.pfile", sentences(width)[6:8])
    names = {f"{use}_{side}": f"{use}-{side}.pfile" for use in ("train", "valid") for side in "xy"}
    cut = train("cut", normalize="both", **names)
    by_sentence = train("sentences", normalize="both", train_range="1-4", valid_range="6-7")
    by_row = train(
        "rows", normalize="both", train_x="x.npy", train_y="y.npy", train_range="30-153", valid_range="155-217"
    )
    for run in (by_sentence, by_row):
        assert apart(run, cut) == 0
        assert valid_loss(run) == valid_loss(cut)


@pytest.mark.parametrize("cache", [None, "1M"])
def test_fortran_order_gives_the_same_run(train, tmp_path, cache):
    for side, width in (("x", 200), ("y", 3)):
        (rows,) = sentences(width, [3000])
        write_npy(tmp_path / f"c-{side}.npy", rows)
        write_npy(tmp_path / f"f-{side}.npy", np.asfortranarray(rows))
    keys = {"valid_split": 0.2, "normalize": "both", "context": 3, "noise_aware": True, "epochs": 1, "cache": cache}
    c, fortran = (train(order, train_x=f"{order}-x.npy", train_y=f"{order}-y.npy", **keys) for order in "cf")
    assert apart(fortran, c) == 0
    assert valid_loss(fortran) == valid_loss(c)


def test_the_split_follows_split_seed_alone(train):
    start = train("start", epochs=1) / "model.safetensors"
    keys = {"init": start, "lr": 0, "epochs": 1, "valid_split": 0.3}
    held = valid_loss(train("a", **keys))
    assert valid_loss(train("b", **keys, seed=9)) == held
    assert valid_loss(train("c", **keys, split_seed=9)) != held


def test_a_pfile_with_one_label_gives_classes(train, tmp_path):
    labels = [np.arange(length) % 3 for length in LENGTHS]
    write_npy(tmp_path / "labels.npy", np.concatenate(labels))
    write_pfile(tmp_path / "both.pfile", sentences(5), labels, index=False)
    write_pfile(tmp_path / "labels.pfile", sentences(0), labels)
    expected = train("npy", train_y="labels.npy")
    assert apart(train("both", train_x="both.pfile", train_y="both.pfile"), expected) == 0
    assert apart(train("labels", train_y="labels.pfile"), expected) == 0


# ---- Bad data ----


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"train_y": "short.pfile"}, "x.pfile has 311 rows, but short.pfile has 270"),
        ({"train_y": "turned.pfile"}, "Sentence 0 has 30 frames in x.pfile, but 41 in turned.pfile"),
        ({"net": "dense:4"}, "y.pfile has 3 values a frame, but the net's last layer has 4"),
        ({"labels": "classes"}, "class labels are one"),
        ({"train_range": "2-10"}, "has 10 sentences"),
        ({"valid_x": "x.pfile"}, "valid_y is not set"),
        ({"valid_x": "y.pfile", "valid_y": "y.pfile"}, "not shaped like"),
        ({"valid_split": 0.5, "train_range": "3-3"}, "two or more sentences"),
    ],
)
def test_files_that_do_not_match_are_refused(train, tmp_path, keys, words):
    write_pfile(tmp_path / "short.pfile", sentences(3)[:-1])
    write_pfile(tmp_path / "turned.pfile", sentences(3)[::-1])
    assert words in train.refuses(**keys)


def test_images_of_another_shape_are_refused_with_both_shapes(train, tmp_path):
    for name, shape in (("a.npy", (2, 4, 5)), ("b.npy", (4, 5, 2))):
        write_npy(tmp_path / name, np.zeros((sum(LENGTHS), *shape), np.float32))
    for keys in ({"train_x": "a.npy,b.npy"}, {"train_x": "a.npy", "valid_x": "b.npy", "valid_y": "y.pfile"}):
        assert "b.npy (4x5x2 values) are not shaped like those of a.npy (2x4x5)" in train.refuses(**keys)


@pytest.mark.parametrize("loss", ["bce", "mse"])
def test_targets_that_a_last_sigmoid_cannot_reach_get_a_warning(dtrain, tmp_path, loss):
    pixels = np.arange(120, dtype=np.uint8).reshape(40, 3)
    write_npy(tmp_path / "pixels.npy", pixels)
    write_npy(tmp_path / "scaled.npy", pixels / np.float32(119))
    keys = {"net": "dense:3 sigmoid", "train_x": "pixels.npy", "loss": loss, "epochs": 1, "device": "cpu"}
    assert "pixels.npy has targets from 0 to 119" in dtrain("train", **keys, train_y="pixels.npy", out="a").stderr
    assert "warning" not in dtrain("train", **keys, train_y="scaled.npy", out="b").stderr


@pytest.mark.parametrize(
    "keys", [{}, {"cache": "8K"}, {"cache": "8K", "ranks": 2}, {"normalize": "inputs", "ranks": 2}]
)
def test_nan_is_reported_with_its_file_and_row(train, tmp_path, keys):
    x = np.concatenate(sentences(5))
    x[283, 4] = np.nan
    write_npy(tmp_path / "x0.npy", x[:100])
    write_npy(tmp_path / "x1.npy", x[100:])
    assert "x1.npy has NaN in row 183, column 4" in train.refuses(train_x="x?.npy", **keys)


@pytest.mark.parametrize(
    ("label", "keys"), [(3, {}), (-1, {"cache": "8K"}), (3, {"train_range": "0-4", "valid_range": "5-9"})]
)
def test_a_label_outside_the_classes_is_reported_with_its_row(train, tmp_path, label, keys):
    labels = np.arange(sum(LENGTHS)) % 3
    labels[207] = label
    write_npy(tmp_path / "labels.npy", labels)
    assert f"labels.npy has the label {label} in row 207" in train.refuses(train_y="labels.npy", **keys)


# ---- Streaming ----


@pytest.fixture
def long_keys(tmp_path):
    """Data of more than ten times the cache."""
    write_pfile(tmp_path / "long-x.pfile", sentences(5, LENGTHS * 30))
    write_pfile(tmp_path / "long-y.pfile", sentences(3, LENGTHS * 30))
    files = {"train_x": "long-x.pfile", "train_y": "long-y.pfile"}
    return {**files, "context": 3, "cache": "28K", "bunch": 50, "valid_split": 0.1, "normalize": "both"}


def test_streaming_in_file_order_is_resident_training(train, long_keys, device):
    keys = {**long_keys, "shuffle": False, "device": device, "threads": 2}
    streamed, resident = train("streamed", **keys), train("resident", **{**keys, "cache": None})
    assert apart(streamed, resident) == 0
    assert valid_loss(streamed) == pytest.approx(valid_loss(resident), rel=1e-9)


def test_a_streamed_order_does_not_depend_on_the_ranks(train, long_keys, flavour):
    keys = {**long_keys, "bunch": 250, "cache": "64K", "epochs": 1, **flavour}
    alone = train("alone", **{**keys, "comm": None})
    assert apart(train("three", **keys, ranks=3), alone) < 1e-5
    assert apart(train("resident", **{**keys, "cache": None, "comm": None}), alone) > 1e-4


def test_a_streamed_run_resumes_exactly_and_notices_touched_files(train, dtrain, long_keys, tmp_path):
    whole = train("whole", **long_keys, epochs=3)
    train("resumed", **long_keys, epochs=1)
    os.utime(tmp_path / "long-y.pfile", (1, 1))
    result = dtrain("train", "resumed/recipe.ini", out="resumed", epochs=3, device="cpu", threads=1)
    assert "warning" in result.stderr
    assert apart(tmp_path / "resumed", whole) == 0

    write_pfile(tmp_path / "long-y.pfile", [-sentence for sentence in sentences(3, LENGTHS * 30)])
    assert "data" in dtrain.refuses("train", "resumed/recipe.ini", out="resumed", epochs=4, device="cpu")


def test_data_streams_on_a_small_host_and_resumes_so_on_a_large_one(dtrain, tmp_path):
    (tmp_path / "meminfo").write_text("MemAvailable: 2000 kB\n")
    small_host = ["unshare", "-rm", "sh", "-c", 'mount --bind meminfo /proc/meminfo && exec "$@"', "sh"]
    if dtrain.spawn([*small_host, "true"]).finish().returncode != 0:
        pytest.skip("needs a mount namespace of its own")
    write_pfile(tmp_path / "x.pfile", sentences(100, LENGTHS * 10))
    keys = {"train_x": "x.pfile", "train_y": "x.pfile", "net": "dense:100", "device": "cpu", "threads": 1}
    assert "streamed" not in dtrain("train", **keys, epochs=1, out="large").stderr
    assert "streamed" in dtrain("train", **keys, epochs=2, out="small", wrapper=small_host).stderr
    dtrain("train", **keys, epochs=1, out="moved", wrapper=small_host)
    dtrain("train", **keys, epochs=2, out="moved")
    assert apart(tmp_path / "moved", tmp_path / "small") == 0


def zeros(folder, sentence_count):
    for name in ("x.pfile", "y.pfile"):
        write_sparse_pfile(folder / name, 257, [250] * sentence_count)
    keys = {"train_x": "x.pfile", "train_y": "y.pfile", "net": "dense:1 dense:257", "context": 11, "bunch": 256}
    return {**keys, "epochs": 1, "device": "cpu", "threads": 1, "overwrite": True}


@pytest.mark.footprint
def test_streaming_holds_no_more_than_its_cache(dtrain, tmp_path):
    cache = 30_000_000
    keys = {"cache": cache, "valid_split": 0.1}
    (tiny,) = measure(dtrain, "train", **zeros(tmp_path, 4), **keys)
    (large,) = measure(dtrain, "train", **zeros(tmp_path, 600), **keys)
    assert (tmp_path / "x.pfile").stat().st_size * 2 > 10 * cache
    assert large["memory"] - tiny["memory"] < 1.1 * cache + 10e6


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.footprint
def test_each_of_four_ranks_reads_about_a_quarter(dtrain, tmp_path, shuffle):
    ranks = measure(dtrain, "train", **zeros(tmp_path, 160), cache="8M", shuffle=shuffle, ranks=4)
    data_bytes = 2 * (tmp_path / "x.pfile").stat().st_size
    assert all(0.24 < rank["read"] / data_bytes < 0.35 for rank in ranks), ranks


@pytest.mark.footprint
def test_a_pfile_without_an_index_is_not_read_through_by_every_rank(dtrain, tmp_path):
    keys = zeros(tmp_path, 160)
    data_bytes = 2 * write_pfile(tmp_path / "x.pfile", sentences(257, [250] * 160), index=False).stat().st_size
    ranks = measure(dtrain, "train", **keys, cache="8M", ranks=4)
    assert all(0.24 < rank["read"] / data_bytes < 0.35 for rank in ranks), ranks
