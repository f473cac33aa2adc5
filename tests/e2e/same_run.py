"""Showing that rows in another format are those of a .npy file."""

import numpy as np

from files import read_safetensors

QUICK = {"device": "cpu", "threads": 2, "epochs": 1, "bunch": 8, "overwrite": True}


def weights(dtrain, **keys):
    """The bytes of each tensor that a short run ends with."""
    dtrain("train", **{**QUICK, **keys}, out="run")
    tensors = read_safetensors(dtrain.folder / "run/model.safetensors")
    return {name: values.tobytes() for name, values in tensors.items()}


def weights_from_npy(dtrain, x, y, **keys):
    np.save(dtrain.folder / "plain-x.npy", x)
    np.save(dtrain.folder / "plain-y.npy", y)
    return weights(dtrain, train_x="plain-x.npy", train_y="plain-y.npy", **keys)


def rows_of(dtrain, name, **keys):
    dtrain("convert", name, "rows.npy", overwrite=True, **keys)
    return np.load(dtrain.folder / "rows.npy")
