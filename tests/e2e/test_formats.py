"""Data and weight files, through `convert` and `inspect`, against the formats as NumPy states them."""

import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from files import (
    PFILE_HEADER_BYTES,
    read_idx,
    read_metadata,
    read_pfile,
    read_safetensors,
    write_htk,
    write_idx,
    write_pfile,
    write_safetensors,
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


SENTENCES = np.split(normal(20, 3), [4, 5, 12])
FRAMES = np.concatenate(SENTENCES)
LABELS = np.split(np.arange(20) % 7, [4, 5, 12])
WEIGHTS = {"0.weight": normal(4, 6), "0.bias": normal(4, seed=1), "2.weight": normal(2, 4, seed=2), "2.bias": normal(2)}
NET = "dense:4 tanh dense:2"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def as_array(dtrain):
    def read(path, **keys):
        dtrain("convert", path, "read.npy", overwrite=True, **keys)
        return np.load("read.npy")

    return read


def edit_header(path, old, new):
    content = path.read_bytes()
    assert old in content[:PFILE_HEADER_BYTES]
    header = content[:PFILE_HEADER_BYTES].replace(old, new).rstrip(b"\0")
    path.write_bytes(header.ljust(PFILE_HEADER_BYTES, b"\0") + content[PFILE_HEADER_BYTES:])


# ---- Reading data ----


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<u2", ">i2", ">u4", "<i4", "<u8", ">i8", "<f2", ">f4", "<f8"])
def test_npy_of_every_type_in_both_orders(as_array, dtype):
    values = normal(5, 2, 3, 4) * 30
    array = (values if np.dtype(dtype).kind in "if" else np.abs(values)).astype(dtype)
    for stored in (array, np.asfortranarray(array)):
        np.save("in.npy", stored)
        assert_array_equal(as_array("in.npy"), array.astype(np.float32))


def test_every_finite_half_is_exact(as_array):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    np.save("in.npy", halves[np.isfinite(halves)])
    assert as_array("in.npy").tobytes() == halves[np.isfinite(halves)].astype(np.float32).tobytes()


def test_a_range_of_a_long_fortran_array_in_npy_version_2(as_array):
    array = normal(9000, 3)
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(array), version=(2, 0))
    assert_array_equal(as_array("in.npy", range="7-8500"), array[7:8501])


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("name", ["plain", "packed.gz"])
def test_idx(as_array, dtype, name):
    array = (normal(6, 4, 5) * 20 + (100 if dtype == "u1" else 0)).astype(dtype)
    assert_array_equal(as_array(write_idx(name, array)), array)


# 2049 frames start like an IDX file, 10 like a .wts file, and 256 of 256 make the same size in either order.
@pytest.mark.parametrize("shape", [(7, 129), (2049, 2), (10, 3), (256, 256)])
@pytest.mark.parametrize("order", "<>")
def test_htk_is_known_by_content(as_array, shape, order):
    assert_array_equal(as_array(write_htk("features", normal(*shape), order)), normal(*shape))


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("letters", [b"ddfffd", b"2d3f1d", b"dd3fd"])
def test_pfiles_as_quicknet_writes_them(dtrain, as_array, tmp_path, index, letters):
    edit_header(write_pfile(tmp_path / "in", SENTENCES, LABELS, index), b"ddfffd", letters)
    dtrain("convert", "in", "out.pfile")
    assert (tmp_path / "out.pfile").read_bytes() == write_pfile(tmp_path / "plain", SENTENCES).read_bytes()
    assert_array_equal(as_array("in", columns="labels", range="1-2"), np.concatenate(LABELS[1:3]))


@pytest.mark.parametrize("frame_numbers", [np.zeros(20), np.arange(20), np.full(20, 2), np.full(20, -1)])
def test_sentences_are_found_without_an_index_whatever_the_frame_numbers(dtrain, tmp_path, frame_numbers):
    path = write_pfile(tmp_path / "in", SENTENCES, index=False)
    np.memmap(path, ">i4", offset=PFILE_HEADER_BYTES, shape=(20, 5))[:, 1] = frame_numbers
    dtrain("convert", "in", "out.pfile")
    assert (tmp_path / "out.pfile").read_bytes() == write_pfile(tmp_path / "plain", SENTENCES).read_bytes()


def test_a_pfile_beyond_4_gib(as_array, tmp_path):
    frames, last = 300_000_000, normal(2, 3)
    path = write_pfile(tmp_path / "sparse.pfile", [normal(997, 3), last])
    for old, new in [(b" 999", frames), (b" 4995", 5 * frames)]:
        edit_header(path, old, b" %d" % new)
    rows = path.read_bytes()[-12 - 2 * 20 : -12]
    with open(path, "r+b") as file:
        file.seek(PFILE_HEADER_BYTES + (frames - 2) * 20)
        file.write(rows + struct.pack(">3I", 0, frames - 2, frames))
    assert_array_equal(as_array(path, range="1-1"), last)
    path.unlink()


# ---- Writing data ----


@pytest.mark.parametrize("name", ["out.idx", "out-ubyte.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_idx_is_written(dtrain, tmp_path, name, dtype):
    array = np.abs(normal(5, 3, 2) * 40).astype(dtype)
    np.save("in.npy", array)
    dtrain("convert", "in.npy", name)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")
    assert read_idx(name).dtype == array.dtype
    assert_array_equal(read_idx(name), array)


@pytest.mark.parametrize(("key", "order"), [(None, ">"), ("little", "<")])
def test_htk_is_written(dtrain, tmp_path, key, order):
    dtrain("convert", write_pfile("in", SENTENCES), "out.lsp", byte_order=key)
    assert (tmp_path / "out.lsp").read_bytes() == write_htk(tmp_path / "expected", FRAMES, order).read_bytes()


def test_one_column_of_integers_becomes_a_pfile_of_labels_and_many_become_features(dtrain, as_array):
    for array, labels in [(np.arange(9), 1), (np.arange(9).reshape(3, 3), 0)]:
        np.save("in.npy", array)
        dtrain("convert", "in.npy", "out.pfile", overwrite=True)
        assert f"label columns: {labels}" in dtrain("inspect", "out.pfile").stdout
        assert_array_equal(as_array("out.pfile"), array)


def test_a_folder_or_list_of_htk_files_becomes_one_pfile(dtrain, tmp_path):
    (tmp_path / "set é/sub").mkdir(parents=True)
    names = ["a.lsp", "b", "sub/c.LPS", "z.htk"]
    for name, sentence, order in zip(names, SENTENCES, "<><>"):
        write_htk(tmp_path / "set é" / name, sentence, order)
    (tmp_path / "set é/._a.lsp").write_bytes(b"resource fork")
    (tmp_path / "set é/all.scp").write_bytes(b'\xef\xbb\xbfa.lsp\r\n\r\n"b"\r\n sub/c.LPS \r\nset \xc3\xa9/z.htk')
    dtrain("convert", write_pfile("expected", SENTENCES), "split/")
    for source in ("set é", "set é/all.scp", "split", "split/*.htk"):
        dtrain("convert", source, "out.pfile", overwrite=True)
        assert (tmp_path / "out.pfile").read_bytes() == (tmp_path / "expected").read_bytes()

    (tmp_path / "names").write_text("split/00000000.htk\n")
    assert "must end in .scp" in dtrain.refuses("convert", "names", "other.pfile")
    write_htk("set é/z.htk", normal(2, 4))
    assert "z.htk has 4 values a frame" in dtrain.refuses("convert", "set é", "other.pfile")
    (tmp_path / "set é/z.htk").write_bytes(b"")
    assert "z.htk is empty" in dtrain.refuses("convert", "set é", "other.pfile")


def test_statistics_become_a_norm_file(dtrain, tmp_path):
    frames = FRAMES * np.float32([1, 0, 0.01]) + np.float32([0, 5, 1e4])
    dtrain("convert", write_pfile("in", np.split(frames, [4, 15])), "out.norm", range="0-1")
    lines = (tmp_path / "out.norm").read_text().splitlines()
    assert lines[0] == lines[4] == "vec 3"
    used = frames[:15].astype(np.float64)
    assert_allclose(np.float64(lines[1:4]), used.mean(0), rtol=1e-6)
    assert_allclose(np.float64(lines[5:]), [1 / used[:, 0].std(), 1, 1 / used[:, 2].std()], rtol=1e-6)


def test_reference_files_come_back_byte_for_byte(dtrain, test_data, tmp_path):
    folder = test_data / "bptrain"
    dtrain("convert", folder / "noisy.pfile", "htk/")
    dtrain("convert", "htk", "out.pfile")
    assert (tmp_path / "out.pfile").read_bytes() == (folder / "noisy.pfile").read_bytes()
    dtrain("convert", folder / "2017.wts", "flat.txt")
    dtrain("convert", "flat.txt", "out.wts", layersizes="1032,64,48,129")
    assert (tmp_path / "out.wts").read_bytes() == (folder / "2017.wts").read_bytes()
    dtrain("convert", "out.pfile", "out.norm")
    ours, theirs = (np.loadtxt(path, comments="vec") for path in ("out.norm", folder / "noisy.norm"))
    assert_allclose(ours, theirs, rtol=1e-5)


def test_an_output_is_replaced_only_on_request_and_only_by_a_whole_file(dtrain, tmp_path):
    np.save("good.npy", FRAMES)
    np.save("bad.npy", np.where(np.arange(20)[:, None] == 17, np.nan, FRAMES))
    write_pfile("out.pfile", SENTENCES)
    assert "overwrite=true" in dtrain.refuses("convert", "good.npy", "out.pfile")
    assert "NaN in row 17" in dtrain.refuses("convert", "bad.npy", "out.pfile", overwrite=True)
    assert len(read_pfile("out.pfile")) == len(SENTENCES)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.npy", "good.npy", "out.pfile"]
    assert "folder exists" in dtrain.refuses("convert", "good.npy", "missing/out.pfile")
    assert "which format" in dtrain.refuses("convert", "good.npy", "out.xlsx")


# ---- Norm files ----


def norm_of(dtrain, tmp_path, content, expect=0):
    (tmp_path / "stats").write_bytes(content)
    write_safetensors("bare", WEIGHTS)
    keys = {"net": NET, "context": 3, "norm_file": "stats"}
    if expect:
        return dtrain.refuses("convert", "bare", "model.safetensors", **keys)
    dtrain("convert", "bare", "model.safetensors", **keys)
    return [read_metadata("model.safetensors")[key] for key in ("input_mean", "input_inverse_std")]


@pytest.mark.parametrize(
    "content",
    [
        b"vec 2\n1.5\n-2\nvec 2\n0.25\n4\n",
        b"1.5\n-2\n0.25\n4",
        b"\xef\xbb\xbfvec 2\r\n1.5\r\n-2\r\nvec 2\r\n0.25\r\n4\r\n\r\n",
        b"# from savetxt\r  1.500000e+00\t\r-2.\r\r+.25\r4E0 \r",
    ],
)
def test_norm_files_as_people_save_them(dtrain, tmp_path, content):
    assert norm_of(dtrain, tmp_path, content) == ["[1.5,-2]", "[0.25,4]"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"vec 2\n1,5\n-2\nvec 2\n0,25\n4\n", "line 2: '1,5'"),
        (b"vec 2\n1\n2\nvec 2\n3\ninf\n", "line 6: 'inf'"),
        (b"vec 4\n1\n2\n3\n4\n", "cut off"),
        (b"1\n2\n3\n", "cut off"),
        (b"1\n2\n3\n4\n5\n6\n", "3 values a frame, but the data has 2"),
        (b"1 3\n2 4\n", "several values"),
        ("1\n2\n3\n4\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_norm_files(dtrain, tmp_path, content, cause):
    assert cause in norm_of(dtrain, tmp_path, content, expect=2)


# ---- Weights ----


def test_flat_files_hold_all_matrices_then_all_biases(dtrain):
    expected = np.concatenate([WEIGHTS[name].T.ravel() for name in ("0.weight", "2.weight", "0.bias", "2.bias")])
    for name in ("out.bin", "out.txt"):
        dtrain("convert", write_safetensors("bare", WEIGHTS), name)
    assert_array_equal(np.fromfile("out.bin", "<f4"), expected)
    assert_array_equal(np.loadtxt("out.txt", np.float32), expected)


@pytest.mark.parametrize("name", ["between.wts", "between.bin", "between.txt"])
def test_weights_come_back_and_init_reads_them(dtrain, name):
    dtrain("convert", write_safetensors("bare", WEIGHTS), name)
    dtrain("convert", name, "model.safetensors", net=NET)
    np.save("x.npy", normal(8, 6))
    np.save("y.npy", normal(8, 2))
    dtrain("train", net=NET, train_x="x.npy", train_y="y.npy", init=name, lr=1e-30, epochs=1, out="run", device="cpu")
    for path in ("model.safetensors", "run/model.safetensors"):
        np.testing.assert_equal(read_safetensors(path), WEIGHTS)


def test_scipy_reads_our_wts_and_we_read_its_doubles(dtrain):
    io = pytest.importorskip("scipy.io")
    dtrain("convert", write_safetensors("bare", WEIGHTS), "ours.wts")
    names = {"weights12": "0.weight", "bias2": "0.bias", "weights23": "2.weight", "bias3": "2.bias"}
    matrices = io.loadmat("ours.wts", appendmat=False)
    np.testing.assert_equal(matrices, {theirs: np.atleast_2d(WEIGHTS[ours]) for theirs, ours in names.items()})
    io.savemat("theirs.mat", {name: values.astype(np.float64) for name, values in matrices.items()}, format="4")
    dtrain("convert", "theirs.mat", "model.safetensors", net=NET)
    np.testing.assert_equal(read_safetensors("model.safetensors"), WEIGHTS)


def test_foreign_tensors_are_matched_in_the_order_of_their_names(dtrain):
    foreign = {"fc10.weight": WEIGHTS["2.weight"].astype("f2"), "fc9.weight": WEIGHTS["0.weight"].astype("f8")}
    write_safetensors("bare", foreign | {"fc9.bias": WEIGHTS["0.bias"]}, {"format": "pt"})
    dtrain("convert", "bare", "model.safetensors", net=NET)
    expected = WEIGHTS | {"2.weight": foreign["fc10.weight"], "2.bias": np.zeros(2)}
    np.testing.assert_equal(read_safetensors("model.safetensors"), expected)


@pytest.mark.parametrize(
    ("source", "keys", "cause"),
    [
        ("w.wts", {}, "variant"),
        ("w.wts", {"fea_dim": 2, "fea_context": 3}, "targ_offset"),
        ("w.wts", {"variant": 2017, "fea_dim": 2, "fea_context": 2, "targ_offset": 0}, "norm_file"),
        ("w.wts", {"variant": 2017, "fea_dim": 2, "fea_context": 3, "targ_offset": 0, "norm_file": "n"}, "makes 8"),
        ("w.wts", {"net": "dense:5 dense:2"}, "is 4x6 (outputs first), but the net's, dense:5, is 5x6"),
        ("w.wts", {"net": "dense:4"}, "2 weighted layers, but the net has 1"),
        ("w.bin", {"net": NET, "input_shape": 7}, "38 values, but the net's layers take 42"),
        ("w.bin", {"net": "conv:2,k=1 dense:2", "input_shape": "3x3"}, "only dense layers"),
    ],
)
def test_weights_that_do_not_fit_their_keys(dtrain, source, keys, cause):
    dtrain("convert", write_safetensors("bare", WEIGHTS), source)
    assert cause in dtrain.refuses("convert", source, "model.safetensors", **keys)


# ---- Damage ----


@pytest.mark.parametrize("name", ["a.pfile", "a.npy", "a.idx", "a.idx.gz", "a.htk", "a.norm", "a.wts", "a.safetensors"])
def test_inspect_tells_whole_from_cut_off(dtrain, tmp_path, name):
    if name.endswith(("wts", "safetensors")):
        dtrain("convert", write_safetensors("in", WEIGHTS), name, net=NET)
        fact = "parameters: 38\n"
    else:
        dtrain("convert", write_pfile("in", SENTENCES), name)
        fact = "columns: 3\n" if name.endswith("norm") else "rows: 20\nrow shape: 3\ntype: float32\n"
    report = dtrain("inspect", name).stdout
    assert fact in report
    assert report.endswith("whole: yes\n")
    content = (tmp_path / name).read_bytes()
    for size in (0, 5, len(content) // 2, len(content) - (14 if name.endswith("norm") else 1)):
        (tmp_path / name).write_bytes(content[:size])
        assert name in dtrain.refuses("inspect", name)


def npy_claiming(shape, descr="<f4"):
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text + bytes(16)


def tensors_claiming(entries):
    return struct.pack("<Q", len(entries)) + entries + bytes(8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy_claiming((10**12, 4)), "cut off"),
        (npy_claiming((2**62, 4)), "claims"),
        (npy_claiming((1, 2**32, 2**32)), "limit of 16777216"),
        (npy_claiming((1, 1, 1, 1, 4)), "5 dimensions"),
        (npy_claiming((1, 3)), "longer than its header says"),
        (npy_claiming((2,), "<c8"), "'<c8'"),
        (struct.pack(">4I", 0x803, 2**31, 28, 28), "cut off"),
        (gzip.compress(struct.pack(">4I", 0x803, 2**31, 28, 28)), "too small to hold"),
        (gzip.compress(struct.pack(">3I", 0x801, 4, 7))[:-8] + bytes(8), "damaged"),
        (gzip.compress(npy_claiming((4,))), "gunzip"),
        (struct.pack(">iihh", 2, 100000, 2, 0x409) + bytes(4), "compressed HTK"),
        (struct.pack("<5i", 10, 2**30, 2**30, 0, 10) + b"weights12\0", "cut off inside weights12"),
        (struct.pack("<Q", 2**31) + b'{"a":1}', "cut off"),
        (tensors_claiming(b'{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}'), "tensor a"),
        (tensors_claiming(b'{"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}'), "gap"),
        (b"PK\x03\x04 an npz file", "zip archive"),
        (b"\x01\x02\x03 bytes of no kind", "no format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_headers_are_checked_against_the_file(dtrain, tmp_path, content, cause):
    (tmp_path / "suspect").write_bytes(content)
    assert cause in dtrain.refuses("inspect", "suspect")


@pytest.mark.parametrize(
    ("index", "old", "new", "cause"),
    [
        (True, b"-num_frames 20", b"-num_frames 19", "nrow disagree"),
        (True, b" 20", b" 19", "index does not run"),
        (True, b"-num_features 3", b"-num_features 4", "disagree"),
        (True, b"ddfff", b"ddffd", "disagree"),
        (True, b"-num_sentences 4", b"-num_sentences 4000000000000", "sent_table_data"),
        (True, b"-num_sentences 4", b"-num_sentences -4", "bad number"),
        (False, b"-num_sentences 4", b"-num_sentences 4000000000000", "more sentences than frames"),
        (False, b"-num_sentences 4", b"-num_sentences 3", "do not make the sentences"),
    ],
)
def test_a_pfile_header_must_agree_with_itself(dtrain, tmp_path, index, old, new, cause):
    edit_header(write_pfile(tmp_path / "in", SENTENCES, index=index), old, new)
    assert cause in dtrain.refuses("inspect", "in")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "value", "word"), [("<f4", np.nan, "NaN"), (">f4", -np.inf, "-inf"), ("f8", 1e39, "1e+39")]
)
def test_a_value_that_is_not_finite_is_reported_with_its_row(dtrain, order, dtype, value, word):
    array = np.zeros((30000, 3), dtype, order)
    array[20001, 2] = value
    np.save("in.npy", array)
    assert f"in.npy has {word} in row 20001, column 2" in dtrain.refuses("inspect", "in.npy")
