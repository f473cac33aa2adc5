""".npz and HDF5 files, as NumPy and h5py write them."""

import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from launcher import PROGRAM
from same_run import QUICK, rows_of, weights, weights_from_npy
from usage import measure

RNG = np.random.default_rng(1)
X, Y = RNG.normal(size=(200, 6)).astype("f4"), RNG.integers(0, 3, 200)
KEYS = {"net": "dense:5 relu dense:3", "valid_split": 0.2, "normalize": "inputs"}

needs_hdf5 = pytest.mark.skipif(
    b"no HDF5" in subprocess.run([PROGRAM, "--version"], capture_output=True, check=True).stdout,
    reason="needs a build with HDF5",
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, brisk_mpirun):
    monkeypatch.chdir(tmp_path)


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


@pytest.mark.parametrize("ranks", [None, 3])
def test_npz_gives_the_weights_of_npy(dtrain, ranks):
    np.savez("a.npz", x=X, y=Y)
    np.savez_compressed("b.npz", Y)
    found = weights(dtrain, train_x="a.npz:x", train_y="b.npz", ranks=ranks, **KEYS)
    assert found == weights_from_npy(dtrain, X, Y, ranks=ranks, **KEYS)


@needs_hdf5
@pytest.mark.parametrize(("ranks", "cache"), [(None, None), (3, "4K")])
def test_hdf5_gives_the_weights_of_npy(dtrain, ranks, cache):
    save_hdf5("a.h5", {"train/x": X, "train/y": Y}, compression="gzip", chunks=True)
    keys = {**KEYS, "ranks": ranks, "cache": cache}
    found = weights(dtrain, train_x="a.h5:/train/x", train_y="a.h5:train/y", **keys)
    assert found == weights_from_npy(dtrain, X, Y, **keys)


@needs_hdf5
def test_shuffled_extents_that_cross_bands_of_chunks(dtrain):
    x, y = RNG.normal(size=(3001, 50)).astype("f4"), RNG.integers(0, 3, 3001)
    save_hdf5("a.h5", {"x": x}, chunks=(170, 7), compression="gzip")
    np.save("y.npy", y)
    keys = {**KEYS, "cache": "100K", "bunch": 64}
    assert weights(dtrain, train_x="a.h5", train_y="y.npy", **keys) == weights_from_npy(dtrain, x, y, **keys)


@needs_hdf5
def test_a_glob_takes_one_name_in_more_files_than_stay_open_and_resumes(dtrain):
    for part in range(10):
        save_hdf5(f"part{part + 5}.h5", {"x": X[20 * part :][:20], "y": Y[20 * part :][:20]})
    keys = {**KEYS, "cache": "4K", "epochs": 2}
    wanted = weights_from_npy(dtrain, X, Y, **keys)
    assert weights(dtrain, train_x="part*.h5:x", train_y="part*.h5:/y", **keys) == wanted
    assert "epoch 3" in dtrain("train", "run/recipe.ini", out="run", epochs=3).stderr


@needs_hdf5
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", "<i2", ">i4", "<u8", "<f2", ">f2", ">f4", ">f8"])
def test_hdf5_elements(dtrain, dtype):
    values = (abs(X) * 20 - (dtype[-2:-1] != "u") * 9).astype("f2").astype(dtype).reshape(50, 2, 3, 4)
    save_hdf5("a.h5", {"only": values}, chunks=(7, 1, 2, 3), shuffle=True, compression="gzip", fletcher32=True)
    np.testing.assert_array_equal(rows_of(dtrain, "a.h5", range="3-40"), values[3:41])


@needs_hdf5
@pytest.mark.parametrize("chunks", [None, (2, 1, 900)])
def test_matlab_keeps_its_own_dimensions(dtrain, tmp_path, chunks):
    values = RNG.normal(size=(3000, 2, 3)).astype("f4")
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["#refs#/a"] = Y
        file.create_dataset("X", data=values.T, chunks=chunks).attrs["MATLAB_class"] = np.bytes_("single")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(128))
    np.testing.assert_array_equal(rows_of(dtrain, "a.mat", range="5-2900"), values[5:2901])


def test_npz_in_fortran_order(dtrain):
    np.savez_compressed("a.npz", x=np.asfortranarray(X.astype(">f8")), xx=Y)
    np.testing.assert_array_equal(rows_of(dtrain, "a.npz:x"), X)


def test_a_bad_npz_is_refused(dtrain, tmp_path):
    np.savez("a.npz", x=X, y=Y, names=np.array(["cat"]))
    np.save("a.npy", X)
    content = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(content[:-100])
    (tmp_path / "flipped.npz").write_bytes(content[:500] + bytes([content[500] ^ 1]) + content[501:])
    for name, words in {
        "a.npz": "3 arrays: x, y, names.*a.npz:NAME",
        "a.npz:z": "no array named z. It has x, y, names",
        "a.npz:names": "a.npz:names .* text",
        "a.npy:x": "no named arrays",
        "cut.npz:x": "cut.npz:x .* cut off",
        "flipped.npz:x": "CRC",
    }.items():
        assert re.search(words, dtrain.refuses("inspect", name))
    assert ".pfile, .idx, .npy" in dtrain.refuses("convert", "a.npy", "b.npz")


@needs_hdf5
def test_a_bad_hdf5_file_is_refused(dtrain, tmp_path):
    holed = X.copy()
    holed[77, 2] = np.nan
    save_hdf5("a.h5", {"g/holed": holed, "text": [b"cat"], "complex": X * 1j, "scalar": 1.0})
    save_hdf5("lzf.h5", {"x": X}, compression="lzf")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-100])
    for name, words in {
        "a.h5": "4 arrays: complex, g/holed, scalar, text",
        "a.h5:/g": "no array named /g",
        "a.h5:g/holed": "NaN in row 77, column 2",
        "a.h5:text": "but text",
        "a.h5:complex": "complex numbers",
        "a.h5:scalar": "0 dimensions",
        "lzf.h5": r"\(lzf\).*gzip",
        "cut.h5:text": "truncated",
    }.items():
        result = dtrain("inspect", name, expect=2)
        assert re.search(words, result.stderr) and result.stderr.count("\n") == 1


def test_a_build_without_hdf5_says_so(dtrain, tmp_path):
    save_hdf5("a.h5", {"x": X})
    alone = shutil.copy(PROGRAM, tmp_path)
    assert re.search("a.h5 is an HDF5 file.*libhdf5-dev", dtrain.refuses("inspect", "a.h5", program=alone))


@needs_hdf5
@pytest.mark.footprint
@pytest.mark.parametrize("chunks", [None, (200, 129), True])
def test_hdf5_streams_within_its_cache(dtrain, chunks):
    cache = 30_000_000
    keys = {**QUICK, "train_x": "a.h5:x", "train_y": "a.h5:y", "net": "dense:1", "bunch": 256}
    keys["valid_split"] = 0.1

    def memory(rows):
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("x", data=np.zeros((rows, 257), "f4"), chunks=chunks, compression=chunks and 1)
            file["y"] = np.zeros(rows, "f4")
        return measure(dtrain, "train", **keys, cache=cache)[0]["memory"]

    assert memory(10 * cache // (257 * 4) + 1) - memory(1000) < 1.1 * cache + 10e6
