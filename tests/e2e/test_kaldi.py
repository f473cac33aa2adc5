"""Kaldi's archives and scripts, as kaldiio writes them."""

import re
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from files import write_pfile
from same_run import QUICK, rows_of, weights, weights_from_npy
from usage import measure

RNG = np.random.default_rng(1)
FEATURES = {f"utt{i}": RNG.normal(2, 3, (frames, 5)).astype("f4") for i, frames in enumerate([30, 3, 41, 17, 25])}
LABELS = {key: RNG.integers(0, 3, len(frames)).astype("i4") for key, frames in FEATURES.items()}
NET = "dense:5 relu dense:3"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, brisk_mpirun):
    monkeypatch.chdir(tmp_path)


def joined(utterances):
    return np.concatenate(list(utterances.values()))


def without(key, utterances):
    return {name: values for name, values in utterances.items() if name != key}


@pytest.mark.parametrize(("ranks", "cache"), [(None, None), (3, "3K")])
def test_it_gives_the_weights_of_npy(dtrain, ranks, cache):
    kaldiio.save_ark("feats.ark", FEATURES, scp="feats.scp", compression_method=1)
    kaldiio.save_ark("ali.ark", dict(reversed(LABELS.items())))
    keys = {"net": NET, "ranks": ranks, "cache": cache, "normalize": "inputs"}
    wanted = weights_from_npy(dtrain, joined(dict(kaldiio.load_ark("feats.ark"))), joined(LABELS), **keys)
    assert weights(dtrain, train_x="feats.scp", train_y="ali.ark", **keys) == wanted


def test_utterances_are_sentences_and_pair_by_name_across_files(dtrain, tmp_path):
    for job, names in enumerate((["utt0", "utt1"], ["utt2", "utt3", "utt4"])):
        kaldiio.save_ark(f"feats.{job}.ark", {name: FEATURES[name] for name in names})
    lines = [f"{key} {' '.join(map(str, labels))} \n" for key, labels in without("utt3", LABELS).items()]
    Path("ali.1.ark").write_text("".join(lines[1::2]) + "unused 1 2\n")
    Path("ali.2.ark").write_text("".join(lines[::2]))
    write_pfile(tmp_path / "a.pfile", *(list(without("utt3", side).values()) for side in (FEATURES, LABELS)))
    keys = {"net": NET, "context": 5, "valid_split": 0.25}
    wanted = weights(dtrain, train="a.pfile", **keys)
    assert weights(dtrain, train_x="feats.*.ark", train_y="ali.*.ark", **keys) == wanted
    result = dtrain("eval", "run/model.safetensors", x="feats.*.ark", y="ali.*.ark", device="cpu")
    assert re.search("warning: .*no targets for 1 of the 5 utterances.*utt3", result.stderr)


@pytest.mark.parametrize("options", [{}, {"text": True}, *({"compression_method": m} for m in (2, 3, 5))], ids=str)
def test_matrices_read_as_kaldiio_reads_them(dtrain, options):
    long = {"long": RNG.normal(size=(9 if "text" in options else 60_000, 5)).astype("f4")}
    kaldiio.save_ark("a.ark", FEATURES | long, scp="a.scp", **options)
    wanted = dict(kaldiio.load_ark("a.ark"))
    np.testing.assert_array_equal(rows_of(dtrain, "a.ark"), joined(wanted))
    places = dict(line.split() for line in Path("a.scp").read_text().splitlines())
    Path("b.scp").write_text(f"\n{'k' * 200}\t{places['utt2']}[5:9] \r\nb {places['utt0']}[28:31]\n\n")
    np.testing.assert_array_equal(rows_of(dtrain, "b.scp"), np.vstack([wanted["utt2"][5:10], wanted["utt0"][28:]]))


@pytest.mark.parametrize("text", [False, True])
def test_vectors_are_rows_and_alignments_are_columns(dtrain, text):
    vectors = {"whole": np.arange(3.0), "other": np.array([0.5, -1e-3, 7])}
    kaldiio.save_ark("v.ark", vectors, text=text)
    kaldiio.save_ark("ali.ark", LABELS, text=text)
    np.testing.assert_array_equal(rows_of(dtrain, "v.ark"), np.array(list(vectors.values()), "f4"))
    np.testing.assert_array_equal(rows_of(dtrain, "ali.ark"), joined(LABELS))


def test_a_script_finds_its_archive_beside_it(dtrain, tmp_path):
    kaldiio.save_ark("a.ark", FEATURES, scp="a.scp")
    (tmp_path / "moved").mkdir()
    for name in ("a.ark", "a.scp"):
        Path(name).rename(f"moved/{name}")
    np.testing.assert_array_equal(rows_of(dtrain, "moved/a.scp"), joined(FEATURES))


def test_bad_files_are_refused(dtrain):
    kaldiio.save_ark("a.ark", FEATURES)
    posterior = b"u \0B" + struct.pack("<bibibibf", 4, 1, 4, 1, 4, 7, 4, 1.0)
    for name, content, words in [
        ("b.ark", Path("a.ark").read_bytes()[:-1], "b.ark .* utt4: it is cut off"),
        ("b.ark", b"u  [\n 1 2\n 3 ]\n", "u: its row 1 .* has 1 values"),
        ("b.ark", b"u  [\n 1 2 ]\nv  [\n 1 2 3 ]\n", "v has 3 values a frame, but u has 2"),
        ("b.ark", b"u  [\n 1 2 ]\nv  [\n 1 nan ]\n", "NaN in row 1.*utterance v"),
        ("b.ark", b"u  [\n 1 2x ]\n", "other than a number"),
        ("b.ark", posterior, "posteriors"),
        ("b.scp", b"u a.ark:5\nv gone.ark:5\n", "b.scp, line 2: cannot open gone.ark"),
        ("b.scp", b"u a.ark:4000\n", "line 1: .*cut off"),
        ("b.scp", b"u a.ark:5[0:33]\n", "goes past its 30 frames"),
        ("b.scp", b"u a.ark:5[0:3,1:2]\n", "Only a range of frames"),
        ("b.scp", b"u copy-feats ark:a.ark ark:- |\n", "command"),
    ]:
        Path(name).write_bytes(content)
        assert re.search(words, dtrain.refuses("inspect", name))


def test_bad_pairs_are_refused(dtrain):
    kaldiio.save_ark("a.ark", FEATURES)
    for text, words in {
        "utt1 0 1\n": "utt1 has 3 frames in a.ark, but 2 in ali.ark",
        "utt1 0 1 2\nutt1 0 1 1\n": "utt1 twice",
        "other 0\n": "share no utterance",
        "other 0\nutt1 0 1 3\n": "label 3 in row 3",
    }.items():
        Path("ali.ark").write_text(text)
        assert words in dtrain.refuses("train", train_x="a.ark", train_y="ali.ark", net=NET, out="run", **QUICK)


@pytest.mark.footprint
def test_it_streams_within_its_cache(dtrain):
    cache, frames = 30_000_000, 250
    keys = {**QUICK, "train_x": "a.scp", "train_y": "ali.ark", "net": "dense:2", "bunch": 256}
    keys["valid_split"] = 0.1

    def memory(count):
        matrices = dict.fromkeys(map(str, range(count)), np.zeros((frames, 257), "f4"))
        kaldiio.save_ark("a.ark", matrices, scp="a.scp")
        kaldiio.save_ark("ali.ark", dict.fromkeys(matrices, np.zeros(frames, "i4")))
        return measure(dtrain, "train", **keys, cache=cache)[0]["memory"]

    assert memory(10 * cache // (frames * 257 * 4) + 1) - memory(4) < 1.1 * cache + 10e6
