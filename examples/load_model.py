"""Uses a dtrain model from NumPy, through libdtrain. Copy this file into your project.

As a script it does what `dtrain predict` does: load_model.py MODEL IN.npy OUT.npy
DTRAIN_LIBRARY names libdtrain.so.0, unless that is where the system looks, or in this checkout's build/.
"""

import ctypes
import json
import os
import sys
import weakref
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUILT = Path(__file__).resolve().parent.parent / "build/libdtrain.so.0"
library = ctypes.CDLL(os.environ.get("DTRAIN_LIBRARY", str(BUILT) if BUILT.exists() else BUILT.name))
library.dtrain_last_error.restype = library.dtrain_model_metadata.restype = c_char_p
library.dtrain_model_inputs.restype = library.dtrain_model_outputs.restype = c_size_t


def check(status: int) -> None:
    if status != 0:
        raise ValueError(library.dtrain_last_error().decode(errors="replace"))


class Model:
    """Threads may share one."""

    def __init__(self, path: str | Path) -> None:
        self.handle = c_void_p()
        check(library.dtrain_model_open(os.fsencode(path), byref(self.handle)))
        weakref.finalize(self, library.dtrain_model_close, self.handle)
        self.inputs: int = library.dtrain_model_inputs(self.handle)
        self.outputs: int = library.dtrain_model_outputs(self.handle)

    def describe(self, key: str) -> str:
        """A key of the metadata, such as "net" or "class_names"; "" if the model has none."""
        text: bytes = library.dtrain_model_metadata(self.handle, key.encode()) or b""
        return text.decode()

    def predict(self, frames: NDArray[Any], input_scale: float | None = None) -> NDArray[Any]:
        """[rows][outputs], for one row or many as the training files held them. With a context, they are a sentence."""
        frames = np.asarray(frames)
        kind, shape = self.describe("input_kind"), json.loads(self.describe("input_shape"))
        if input_scale is None and kind != "any" and (kind == "byte") != (frames.dtype == np.uint8):
            raise ValueError(f"the model's inputs were of kind {kind}: give input_scale")
        x = np.array(frames[None] if list(frames.shape) == shape else frames, np.float64, order="C")
        if x.ndim > 2 and len(shape) > 1 and [n for n in x.shape[1:] if n > 1] != [n for n in shape if n > 1]:
            raise ValueError(f"the rows have the shape {x.shape[1:]}, but the model takes {tuple(shape)}")
        if input_scale is not None:
            x *= input_scale / float(self.describe("input_scale"))
        y, context = np.empty((len(x), self.outputs)), c_void_p()
        check(library.dtrain_context_create(self.handle, byref(context)))
        try:
            check(library.dtrain_check_arrays(context, c_size_t(len(x)), c_size_t(x.size), c_size_t(y.size)))
            check(library.dtrain_predict_double(context, x.ctypes, c_size_t(len(x)), y.ctypes))
        finally:
            library.dtrain_context_destroy(context)
        return y.astype(self.describe("target_dtype") or "float32")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    np.save(sys.argv[3], Model(sys.argv[1]).predict(np.load(sys.argv[2])))
