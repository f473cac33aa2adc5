"""Writes small valid inputs for each fuzz target into FOLDER/NAME: seeds.py FOLDER."""

import gzip
import io
import struct
import sys
from pathlib import Path

import kaldiio
import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
import files

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
METADATA = {
    "format": "dtrain",
    "format_version": "1",
    "net": "dense:2 relu dense:1",
    "input_shape": "[1]",
    "layout": "chw",
    "input_kind": "real",
    "input_scale": "0.5",
    "context": "2",
    "target_offset": "1",
    "edges": "drop",
    "noise_estimate": "true",
    "input_mean": "[1.5]",
    "input_inverse_std": "[2]",
    "labels": "values",
    "loss": "mse",
    "target_mean": "[0]",
    "target_inverse_std": "[1e-3]",
    "audio_rate": "8000",
    "audio_target": "mask",
    "variance_gain": "1.25",
}


def pfile(scratch):
    for labels in (None, [np.arange(1), np.arange(3)]):
        for index in (True, False):
            content = files.write_pfile(scratch, [ROWS[:1], ROWS[1:]], labels, index).read_bytes()
            short = content[: content.index(0) + 1] + content[files.PFILE_HEADER_BYTES :]
            yield from (short, short.replace(b"ddfff", b"2d3f"))


def idx(scratch):
    for name in files.IDX_TYPES.values():
        content = files.write_idx(scratch, ROWS.astype(name).reshape(2, 3, 2)).read_bytes()
        yield from (content, gzip.compress(content, 0), gzip.compress(content))


def npy(scratch):
    for name in ("?", "u1", "i1", ">u2", "<i2", "<u4", ">i4", "<u8", ">i8", "<f2", ">f4", "<f4", "<f8"):
        for array in (ROWS, np.asfortranarray(ROWS.reshape(2, 1, 3, 2))):
            yield files.write_npy(scratch, array.astype(name)).read_bytes()


def htk(scratch):
    for order in "<>":
        yield files.write_htk(scratch, ROWS, order).read_bytes()


def npz(_scratch):
    for save in (np.savez, np.savez_compressed):
        content = io.BytesIO()
        save(content, x=ROWS)
        yield content.getvalue()


def kaldi_archive(scratch):
    for options in ({}, {"text": True}, *({"compression_method": method} for method in (2, 3, 5))):
        kaldiio.save_ark(str(scratch), {"a": ROWS, "b": ROWS[1:]}, **options)
        yield scratch.read_bytes()
    for values in (np.arange(3, dtype="i4"), np.arange(3) / 2):
        for text in (False, True):
            kaldiio.save_ark(str(scratch), {"a": values, "b": values}, text=text)
            yield scratch.read_bytes()
    yield b"a  [ 1 2 ]\nb 3 4 5\n"


def kaldi_script(scratch):
    for archive in kaldi_archive(scratch):
        yield b"u a.ark:2\nv a.ark:2[0:1]\r\n\0" + archive


def cifar(_scratch):
    yield b"\x03" * 3073


def picture(_scratch):
    exif = Image.Exif()
    exif[0x112] = 6
    for kind, modes in (("PNG", ("1", "LA", "P", "RGBA", "I;16")), ("JPEG", ("L", "RGB", "CMYK"))):
        for mode in modes:
            content = io.BytesIO()
            Image.linear_gradient("L").resize((19, 7)).convert(mode).save(content, kind, exif=exif)
            yield content.getvalue()


def wts(_scratch):
    for code, name in ((10, "<f4"), (0, "<f8")):
        records = [(b"weights12\0", 2, 3), (b"bias2\0", 1, 2), (b"weights23\0", 1, 2), (b"bias3\0", 1, 1)]
        yield b"".join(
            struct.pack("<5i", code, rows, columns, 0, len(title)) + title + np.ones(rows * columns, name).tobytes()
            for title, rows, columns in records
        )


def norm(_scratch):
    yield from (b"vec 2\n1\n-2.5\nvec 2\n1e-3\n4\n", b"\xef\xbb\xbf# note\r\n1\r\n2\r\n", b"1 2 3 4 5\n", bytes(20))


def safetensors(scratch):
    dense = {"0.weight": ROWS[:2], "0.bias": ROWS[0, :2], "2.weight": ROWS[:1, :2], "2.bias": ROWS[0, :1]}
    image = {"net": "conv:1,k=1x2 maxpool:1 sigmoid", "input_shape": "[1,2,1]", "layout": "hwc", "context": "1"}
    image |= {"target_offset": "0", "noise_estimate": "false", "input_mean": "[1,2]", "input_inverse_std": "[1,2]"}
    for tensors, metadata in (
        (dense, METADATA),
        (dense, {"checksum": "xxh3:0123456789abcdef"}),
        ({name: values.astype("f2") for name, values in dense.items()}, None),
        ({"0.weight": np.ones((1, 1, 1, 2)), "0.bias": np.ones(1)}, METADATA | image),
    ):
        content = files.write_safetensors(scratch, tensors, metadata).read_bytes()
        end = 8 + struct.unpack_from("<Q", content)[0]
        yield from (content, content[8:end] + b"\0" + content[end:])


def csv(_scratch):
    tables = (
        b'y,a,b\r\n"x ""1""",1.5,NA\r\nz,-2e3,4\r\n,,\r\n',
        b"\xef\xbb\xbfTitle;;\n;y;b;a\n0;1;1,25;true\n1;2;3,5;false\n",
        b"# y a b\n1.2345678901234567e-05 2\t3\n4 5 6\n",
        b"0.12345678901234567891|7|8\n",
    )
    for keys in (2, 7, 29, 35, 86, 135):
        yield from (bytes([keys]) + table for table in tables)


def net(_scratch):
    yield b"dropout:0.1 dense:2048 relu dropout:0.2,scale=test dense:257 tanh"
    yield b"conv:6,k=5x3,stride=2,pad=1 sigmoid avgpool:2 maxpool:3,stride=2 stochpool:2,pad=1 flatten dense:10"
    yield b"conv:6,k=3,dilation=2x1,groups=3 batchnorm lrn:5,alpha=0.1,beta=0.5,k=2 avgpool:global layernorm scale:0.5"
    yield b"residual( dense:4,bias=false batchnorm | residual( dense:4 | dense:4 ) batchnorm ) flatten batchnorm"


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for target in (
        csv,
        pfile,
        idx,
        npy,
        npz,
        htk,
        kaldi_archive,
        kaldi_script,
        cifar,
        picture,
        wts,
        norm,
        safetensors,
        net,
    ):
        (root / target.__name__).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target(root / "scratch.npy")):
            (root / target.__name__ / f"seed{number}").write_bytes(seed)
