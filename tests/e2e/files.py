"""The file formats, stated independently in NumPy, and the distance between two models."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np

# ---- safetensors ----

TENSOR_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1"}


def _split_safetensors(path):
    content = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def read_safetensors(path):
    """The tensors, by name."""
    header, body = _split_safetensors(path)
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(body[slice(*entry["data_offsets"])], TENSOR_TYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .copy()
        for name, entry in header.items()
    }


def read_metadata(path):
    return _split_safetensors(path)[0].get("__metadata__", {})


def write_safetensors(path, tensors, metadata=None):
    names = {np.dtype(code): name for name, code in TENSOR_TYPES.items()}
    header, body = {"__metadata__": metadata} if metadata else {}, b""
    for name, tensor in tensors.items():
        offsets = [len(body), len(body) + tensor.nbytes]
        header[name] = {"dtype": names[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
        body += tensor.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + body)
    return path


def distance(a, b):
    """||a - b|| / ||b|| over all parameters. Each is a safetensors file or a dict of arrays."""
    a, b = (side if isinstance(side, dict) else read_safetensors(side) for side in (a, b))
    assert {name: np.shape(a[name]) for name in a} == {name: np.shape(b[name]) for name in b}
    a, b = (np.concatenate([np.asarray(side[name], np.float64).ravel() for name in sorted(side)]) for side in (a, b))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


# ---- pfile ----

PFILE_HEADER_BYTES = 32768


def pfile_header(sentences, count, width, label_count=0, index=True):
    columns = 2 + width + label_count
    lines = [
        f"-pfile_header version 0 size {PFILE_HEADER_BYTES}",
        f"-num_sentences {sentences}",
        f"-num_frames {count}",
        "-first_feature_column 2",
        f"-num_features {width}",
        f"-first_label_column {2 + width}",
        f"-num_labels {label_count}",
        f"-format dd{'f' * width}{'d' * label_count}",
        f"-data size {count * columns} offset 0 ndim 2 nrow {count} ncol {columns}",
        *([f"-sent_table_data size {sentences + 1} offset {count * columns} ndim 1"] if index else []),
        "-end\n",
    ]
    return "\n".join(lines).encode().ljust(PFILE_HEADER_BYTES, b"\0")


def write_sparse_pfile(path, width, lengths, last=()):
    """Sentences of zeros that take no disk, and then the sentences `last`."""
    starts = np.cumsum([0, *lengths, *map(len, last)])
    with Path(path).open("wb") as file:
        file.write(pfile_header(len(starts) - 1, starts[-1], width))
        file.seek(PFILE_HEADER_BYTES + 4 * (2 + width) * sum(lengths))
        for sentence in last:
            file.write(np.pad(sentence, ((0, 0), (2, 0))).astype(">f4").tobytes())
        file.write(starts.astype(">u4").tobytes())
    return path


def write_pfile(path, sentences, labels=None, index=True):
    """`sentences` is a list of [frames][features] arrays, and `labels` one of [frames] or [frames][labels]."""
    lengths = [len(sentence) for sentence in sentences]
    count = sum(lengths)
    features = np.concatenate(sentences).astype(">f4")
    marks = np.concatenate(labels).reshape(count, -1) if labels is not None else np.zeros((count, 0))
    places = [(sentence, frame) for sentence, length in enumerate(lengths) for frame in range(length)]
    rows = np.hstack([np.array(places), features.view(">i4"), marks]).astype(">i4")
    header = pfile_header(len(sentences), count, features.shape[1], marks.shape[1], index)
    starts = np.cumsum([0, *lengths]).astype(">u4").tobytes() if index else b""
    Path(path).write_bytes(header + rows.tobytes() + starts)
    return path


def read_pfile(path):
    """The features, as a list of [frames][features] arrays."""
    content = Path(path).read_bytes()
    lines = content[:PFILE_HEADER_BYTES].rstrip(b"\0").decode().splitlines()
    header = dict(line.partition(" ")[::2] for line in lines)
    count, width, label_count = (int(header[f"-num_{name}"]) for name in ("frames", "features", "labels"))
    rows = np.frombuffer(content, ">f4", count * (2 + width + label_count), PFILE_HEADER_BYTES).reshape(count, -1)
    starts = np.flatnonzero(np.diff(rows.view(">i4")[:, 0])) + 1
    return np.split(rows[:, 2 : 2 + width].astype(np.float32), starts)


# ---- IDX ----

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}


def write_idx(path, array):
    """Compressed if the name ends in .gz."""
    code = next(code for code, name in IDX_TYPES.items() if array.dtype == np.dtype(name))
    content = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    content += array.astype(">" + IDX_TYPES[code]).tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)
    return path


def read_idx(path):
    content = Path(path).read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    name, dimensions = IDX_TYPES[content[2]], content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    return np.frombuffer(content, ">" + name, offset=4 + 4 * dimensions).reshape(shape).astype(name)


# ---- Others ----


def write_npy(path, array):
    np.save(path, array)
    return path


def write_htk(path, frames, order=">"):
    header = struct.pack(f"{order}iihh", len(frames), 160000, 4 * frames.shape[1], 9)
    Path(path).write_bytes(header + frames.astype(f"{order}f4").tobytes())
    return path


def read_metrics(run, kind="epoch"):
    """The lines of one kind from a run folder's metrics.jsonl."""
    records = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["kind"] == kind]
