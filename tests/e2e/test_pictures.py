"""Folders of pictures against Pillow, and CIFAR-10's binary records."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from same_run import QUICK, rows_of, weights, weights_from_npy
from usage import measure

RNG = np.random.default_rng(1)
NET = "conv:2,k=3 relu dense:3"
CLASSES = ["Zebra", "cat", "dog, wild"]  # in sorted order
MODEL = "run/model.safetensors"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, brisk_mpirun):
    monkeypatch.chdir(tmp_path)


def noise(width, height, mode="RGB"):
    return Image.frombytes(mode, (width, height), RNG.bytes(width * height * len(Image.new(mode, (1, 1)).tobytes())))


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return {"exif": exif}


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return Path(path)


@pytest.fixture
def zoo():
    """Every kind of picture, and what else folders hold. Gives the pictures' paths in order."""
    kinds = [
        ("same.png", noise(12, 12), {}),
        ("small.PNG", noise(5, 7), {}),
        ("dot.png", noise(1, 1), {}),
        ("deep/wide.png", noise(131, 37), {}),
        *((f"{mode}.png", noise(23, 30, mode), {}) for mode in ("1", "L", "LA", "RGBA")),
        ("sixteen.png", noise(20, 14, "I;16"), {}),
        ("palette.png", noise(19, 16).quantize(13), {"transparency": 2}),
        ("turned.png", noise(29, 16), turned(6)),
        *((f"{mode}.JPG", noise(40, 33, mode), {}) for mode in ("L", "RGB", "CMYK")),
        ("progressive.jpeg", noise(50, 61), {"progressive": True}),
        ("misnamed.jpg", noise(14, 13), {"format": "PNG"}),
        *((f"turn{turn}.jpg", noise(35, 22), turned(turn)) for turn in range(1, 9)),
    ]
    paths = [save(f"zoo/{CLASSES[i % 3]}/{name}", image, **options) for i, (name, image, options) in enumerate(kinds)]
    for name in (".DS_Store", "cat/._x.jpg", "cat/Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/._cat"):
        Path("zoo", name).parent.mkdir(exist_ok=True)
        Path("zoo", name).write_bytes(b"\0\5\x16\7")
    return sorted(paths, key=lambda path: path.parts)


def fit(path, channels, height, width):
    """torchvision's Resize and CenterCrop, in Pillow."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        image = Image.fromarray((np.array(image) >> 8).astype("u1"))
    image = image.convert("RGB").convert("L" if channels == 1 else "RGB")
    size = max(image.width * height // image.height, width), max(image.height * width // image.width, height)
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    image = image.resize(size, Image.BILINEAR).crop((left, top, left + width, top + height))
    return np.array(image).reshape(height, width, channels).transpose(2, 0, 1)


def arrays(paths, *shape):
    return np.array([fit(path, *shape) for path in paths]), np.array([CLASSES.index(path.parts[1]) for path in paths])


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ((3, 12, 12), {}),
        ((3, 12, 12), {"ranks": 3, "normalize": "inputs"}),
        ((1, 9, 14), {"cache": "2K"}),
        ((3, 15, 8), {"layout": "hwc", "valid_split": 0.25}),
    ],
    ids=str,
)
def test_a_folder_gives_the_weights_of_pillows_pixels(dtrain, zoo, shape, keys):
    x, y = arrays(zoo, *shape)
    wanted = weights_from_npy(dtrain, x.transpose(0, 2, 3, 1) if "layout" in keys else x, y, net=NET, **keys)
    assert weights(dtrain, train="zoo", input_shape="x".join(map(str, shape)), net=NET, **keys) == wanted


def test_predict_and_eval_resize_to_the_model(dtrain, zoo):
    shutil.copytree("zoo/dog, wild", "dogs/dog, wild")
    weights(dtrain, train="zoo/", valid="dogs", input_shape="3x10x10", net=NET)
    x, y = arrays(zoo, 3, 10, 10)
    np.save("x.npy", x)
    dtrain("predict", MODEL, "x.npy", "wanted.npy", output="label", device="cpu")
    guesses = np.load("wanted.npy")
    for folder in ("zoo", "zoo/dog, wild"):
        dtrain("predict", MODEL, folder, "found.csv", output="label", device="cpu", overwrite=True)
        header, *lines = csv.reader(Path("found.csv").read_text(encoding="utf-8-sig").splitlines())
        assert header[0] == "file"
        assert lines == [
            [str(path.relative_to(folder)), CLASSES[guess]]
            for path, guess in zip(zoo, guesses)
            if path.is_relative_to(folder)
        ]
    confusion = dtrain("eval", MODEL, x="dogs", device="cpu").json()["confusion"]
    assert confusion == [[0] * 3, [0] * 3, np.bincount(guesses[y == 2], minlength=3).tolist()]

    shutil.copy(MODEL, "start.safetensors")
    assert weights(dtrain, train="zoo", init="start.safetensors") == weights_from_npy(
        dtrain, x, y, init="start.safetensors"
    )


def test_what_is_wrong_with_a_folder_is_named(dtrain, zoo):
    def refusal(**keys):
        return dtrain.refuses("train", **{**QUICK, "train": "zoo", "input_shape": "3x8x8", **keys}, net=NET, out="run")

    assert "give input_shape" in refusal(input_shape=None)
    assert "channels first" in refusal(input_shape="8x8x3")
    assert re.search("in zoo/cat has no class", refusal(train="zoo/cat"))
    Path("empty").mkdir()
    assert "no PNG or JPEG" in refusal(train="empty")
    png, jpeg = (save(name, noise(40, 40)).read_bytes() for name in ("a.png", "a.jpg"))
    flipped = png[:200] + bytes([png[200] ^ 1]) + png[201:]
    for content, words in {
        b"": "empty",
        b"<html>": "neither PNG nor JPEG",
        png[:-200]: "cut off",
        flipped: "IDAT",
        jpeg[:-200]: "Premature end",
        jpeg[:-200] + jpeg[-2:]: "premature end",
    }.items():
        Path("zoo/cat/bad.jpg").write_bytes(content)
        assert re.search(f"zoo/cat/bad.jpg cannot be read as a picture: .*{words}", refusal())


@pytest.mark.footprint
def test_pictures_that_fit_are_read_once(dtrain):
    def bytes_read(side):
        paths = [save(f"a/{CLASSES[i % 3]}/{i}.png", noise(side, side), compress_level=0) for i in range(30)]
        keys = {"train": "a", "input_shape": "3x8x8", "normalize": "inputs", "valid_split": 0.3, "epochs": 3}
        return measure(dtrain, "train", **{**QUICK, **keys}, net=NET)[0]["read"], sum(p.stat().st_size for p in paths)

    (overhead, _), (read, stored) = bytes_read(1), bytes_read(300)
    assert 0.9 < (read - overhead) / stored < 1.1


@pytest.mark.parametrize("ranks", [None, 3])
def test_cifar_records_give_the_weights_of_npy(dtrain, ranks):
    x, y = RNG.integers(0, 256, (40, 3, 32, 32), "u1"), RNG.integers(0, 10, 40, "u1")
    for number, records in enumerate(np.split(np.column_stack([y, x.reshape(40, -1)]), 2)):
        records.tofile(f"part{number}.bin")
    keys = {"net": "dense:10", "ranks": ranks}
    assert weights(dtrain, train="part*.bin", **keys) == weights_from_npy(dtrain, x, y, **keys)
    np.testing.assert_array_equal(rows_of(dtrain, "part1.bin"), x[20:])


def test_cifar_is_told_from_flat_weights_and_checked(dtrain):
    for values in (np.zeros(30730), RNG.integers(0, 2, 30730), RNG.normal(size=30730)):
        (values.astype("f4") * np.float32(0.7)).tofile("weights.bin")
        assert "format: bin" in dtrain("inspect", "weights.bin").stdout
    for content, words in {bytes(5000): "cut off", bytes(3073) + b"\x0a" * 3073: "record 1 .* label 10"}.items():
        Path("data_batch_1.bin").write_bytes(content)
        assert re.search(words, dtrain.refuses("train", train="data_batch_1.bin", net="dense:10", out="run", **QUICK))
