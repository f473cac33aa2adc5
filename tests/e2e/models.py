"""Small trained models that between them have every layer and every way of taking inputs."""

import json

import numpy as np

from files import read_metadata, read_safetensors, write_safetensors

MODEL = "run/model.safetensors"


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


IMAGE_NET = "conv:4,k=3x2,pad=1,stride=1x2 maxpool:3,stride=1,pad=1 stochpool:2 tanh avgpool:2,pad=1 dense:3 sigmoid"
RESIDUAL_NET = (
    "residual( conv:3,k=3,pad=1,bias=false gelu residual( conv:3,k=1 silu ) | conv:3,k=1 ) leakyrelu:0.2 "
    "residual( avgpool:global | dense:3 ) dense:5,bias=false leakyrelu residual( dense:5 ) dense:3"
)
NORM_NET = (
    "batchnorm conv:40,k=3,pad=2,dilation=2x1,groups=2 batchnorm relu lrn:4,alpha=2,k=2 layernorm "
    "conv:40,k=1,groups=40 maxpool:global flatten batchnorm dense:9 layernorm lrn:3,alpha=1,beta=0.6 scale:-0.5 dense:3"
)
SEQUENCE_NET = (
    "conv:4,k=3x3,stride=1x2,pad=1,causal batchnorm relu lrn:2,alpha=1 residual( gru:12 unflatten:4 ) "
    "upconv:2,k=1x3,stride=1x2 maxpool:1x2 flatten layernorm dense:3"
)
WINDOW = {"net": "dropout:0.2,scale=test dense:20 relu dense:3", "context": 5, "noise_aware": True}

# The inputs, and the keys. The library takes 400 rows in three batches.
CASES = {
    "residual": (normal(30, 2, 4, 5), {"net": RESIDUAL_NET}),
    "norms": (normal(30, 4, 5, 6), {"net": NORM_NET, "input_scale": 0.5}),
    "upconv": (normal(30, 2, 4, 5), {"net": "upconv:3,k=3x2,stride=2,pad=1 tanh dense:3"}),
    "hwc": (normal(30, 8, 9, 3), {"net": IMAGE_NET, "layout": "hwc"}),
    "bytes": ((np.abs(normal(30, 8, 9)) * 60).astype(np.uint8), {"net": "conv:2,k=3 relu dropout:0.2 dense:3"}),
    "image out": (normal(30, 3, 2), {"net": "conv:1,k=1x2 tanh", "normalize": None}),
    "one input": (normal(400), {"net": "dense:70 tanh dense:3"}),
    "window": (normal(400, 4) + 3, WINDOW),
    "sequence": (normal(400, 6), {"net": SEQUENCE_NET, "frames": 8}),
    "noise alone": (normal(400, 4) + 3, {"net": "dense:3", "noise_aware": True}),
}


def train(dtrain, x, y=None, **keys):
    """Leaves MODEL, and the inputs as x.npy."""
    np.save(dtrain.folder / "x.npy", x)
    np.save(dtrain.folder / "y.npy", normal(len(x), 3) + 2 if y is None else y)
    keys = {"normalize": "both", "epochs": 1, "bunch": 10, "lr": 0.02, "threads": 1, **keys}
    dtrain("train", train_x="x.npy", train_y="y.npy", out="run", device="cpu", **keys)
    return dtrain.folder / MODEL


def predict(dtrain, x, model=MODEL):
    np.save(dtrain.folder / "rows.npy", x)
    dtrain("predict", model, "rows.npy", "predicted.npy", device="cpu", threads=1, overwrite=True)
    return np.load(dtrain.folder / "predicted.npy")


def add_metadata(path, **keys):
    """As a table's header would."""
    texts = {key: json.dumps(value) for key, value in keys.items()}
    write_safetensors(path, read_safetensors(path), read_metadata(path) | texts)
