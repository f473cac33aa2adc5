"""Uses a dtrain model from NumPy or PyTorch, applying its metadata. Copy this file into your project.

As a script it does what `dtrain predict` does: load_model.py MODEL IN.npy OUT.npy
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[Any]
Pair = tuple[int, int]
NOISE_ESTIMATE_FRAMES = 6

# The layers that this file computes, each with its options. A model with any other is refused.
KNOWN_OPTIONS: dict[str, set[str]] = {
    **{kind: set() for kind in ("flatten", "residual", "sigmoid", "tanh", "relu", "leakyrelu", "gelu", "silu")},
    **{kind: {"stride", "pad"} for kind in ("avgpool", "maxpool", "stochpool")},
    "dense": {"bias"},
    "conv": {"k", "stride", "pad", "bias"},
    "dropout": {"scale"},
}


@dataclass
class Layer:
    """One word of the net, such as `conv:6,k=5,pad=2`, or a whole `residual( BODY | SHORTCUT )`."""

    kind: str
    argument: str
    options: dict[str, str]
    weight: Any = None
    bias: Any = None
    body: list["Layer"] = field(default_factory=list)
    shortcut: list["Layer"] = field(default_factory=list)

    @classmethod
    def parse(cls, word: str) -> "Layer":
        head, *options = word.split(",")
        kind, _, argument = head.partition(":")
        if kind not in KNOWN_OPTIONS or any(option.partition("=")[0] not in KNOWN_OPTIONS[kind] for option in options):
            raise ValueError(f"load_model.py does not know the layer {word!r}: use dtrain predict")
        return cls(kind, argument, dict(option.split("=") for option in options))

    def window(self) -> tuple[Pair, Pair, Pair]:
        """The size, stride and padding of a convolution or a pool, each as (height, width)."""

        def pair(text: str) -> Pair:
            height, _, width = text.partition("x")
            return int(height), int(width or height)

        size, stride = (self.options["k"], "1") if self.kind == "conv" else (self.argument, self.argument)
        return pair(size), pair(self.options.get("stride", stride)), pair(self.options.get("pad", "0"))

    def evaluation_scale(self) -> float:
        """What a dropout layer multiplies by outside training."""
        return 1 - float(self.argument) if self.options.get("scale") == "test" else 1


def read_layers(words: Iterator[str], tensors: dict[str, Array], prefix: str = "") -> tuple[list[Layer], str]:
    """The layers up to the end of their branch, with their tensors, and the word that ended it."""
    layers: list[Layer] = []
    while (word := next(words, ")")) not in ("|", ")"):
        layer, name = Layer.parse(word.removesuffix("(")), f"{prefix}{len(layers)}"
        layer.weight, layer.bias = tensors.get(f"{name}.weight"), tensors.get(f"{name}.bias")
        if word.endswith("("):
            layer.body, end = read_layers(words, tensors, f"{name}.body.")
            if end == "|":
                layer.shortcut, _ = read_layers(words, tensors, f"{name}.shortcut.")
        layers.append(layer)
    return layers, word


class Model:
    def __init__(self, path: str | Path) -> None:
        with safe_open(str(path), framework="np") as file:
            self.metadata: dict[str, str] = file.metadata() or {}
            names = [name for name in file.keys() if name.endswith((".weight", ".bias"))]  # noqa: SIM118
            self.tensors: dict[str, Array] = {name: file.get_tensor(name) for name in names}
        if (self.metadata.get("format"), self.metadata.get("format_version")) != ("dtrain", "1"):
            raise ValueError(f"{path} is not a dtrain model of format version 1")
        self.layers, _ = read_layers(iter(self.metadata["net"].split()), self.tensors)

    def _statistics(self, side: str) -> tuple[Array, Array]:
        mean, inverse_std = self.metadata.get(f"{side}_mean", "0"), self.metadata.get(f"{side}_inverse_std", "1")
        dtype = self.metadata.get(f"{side}_dtype", "float32")
        return np.array(json.loads(mean), dtype, ndmin=1), np.array(json.loads(inverse_std), dtype, ndmin=1)

    def prepare(self, frames: Array, input_scale: float | None = None) -> Array:
        """Turns rows as the training files held them into the net's inputs. With a context, they are one sentence."""
        meta = self.metadata
        if input_scale is None:
            if meta["input_kind"] != "any" and (meta["input_kind"] == "byte") != (frames.dtype == np.uint8):
                raise ValueError(f"the model's inputs were of kind {meta['input_kind']}: give input_scale")
            input_scale = float(meta["input_scale"])
        shape = json.loads(meta["input_shape"])
        if list(frames.shape) == shape:  # a single row
            frames = frames[None]
        count = len(frames)
        mean, inverse_std = self._statistics("input")
        x: Array = (frames.reshape(count, -1).astype(mean.dtype) * input_scale - mean) * inverse_std
        x = x.astype(np.float32)

        context, noise_estimate = int(meta["context"]), meta["noise_estimate"] == "true"
        if context > 1 or noise_estimate:
            window = np.arange(count)[:, None] + np.arange(context) - int(meta["target_offset"])
            parts = [x[window.clip(0, count - 1)].reshape(count, -1)]
            if noise_estimate:
                parts.append(np.tile(x[:NOISE_ESTIMATE_FRAMES].mean(axis=0), (count, 1)))
            return np.hstack(parts)
        if len(shape) == 3 and meta["layout"] == "hwc":
            return x.reshape(count, *shape).transpose(0, 3, 1, 2)
        return x.reshape(count, -1, *shape[-2:]) if len(shape) >= 2 else x

    def forward(self, x: Array) -> Array:
        """The net, in NumPy."""
        return apply_layers(self.layers, x)

    def restore(self, outputs: Array) -> Array:
        """Turns the net's outputs into the targets' own units."""
        mean, inverse_std = self._statistics("target")
        restored: Array = outputs.reshape(len(outputs), -1) / inverse_std + mean
        return restored

    def predict(self, frames: Array, input_scale: float | None = None) -> Array:
        return self.restore(self.forward(self.prepare(frames, input_scale)))

    def to_torch(self) -> Any:
        """The net as a torch.nn.Sequential in evaluation mode. It goes between `prepare` and `restore`."""
        import torch

        net = torch.nn.Sequential(*map(torch_layer, self.layers))
        net.load_state_dict({name: torch.tensor(values) for name, values in self.tensors.items()})
        return net.eval()


def windows(layer: Layer, x: Array, fill: float = 0) -> Array:
    """[rows][channels][y][x][window y][window x]"""
    size, stride, pad = layer.window()
    padded = np.pad(x, [(0, 0), (0, 0), (pad[0], pad[0]), (pad[1], pad[1])], constant_values=fill)
    slide: Callable[..., Array] = np.lib.stride_tricks.sliding_window_view
    return slide(padded, size, axis=(2, 3))[:, :, :: stride[0], :: stride[1]]


def sigmoid(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


def apply_layers(layers: list[Layer], x: Array) -> Array:
    for layer in layers:
        x = apply_layer(layer, x)
    return x


def apply_layer(layer: Layer, x: Array) -> Array:
    result: Array
    match layer.kind:
        case "dense":
            result = x.reshape(len(x), -1) @ layer.weight.T
        case "conv":
            result = np.einsum("ncyxij,ocij->noyx", windows(layer, x), layer.weight, optimize=True)
        case "avgpool":
            result = windows(layer, x).mean(axis=(4, 5))
        case "maxpool":
            result = windows(layer, x, -np.inf).max(axis=(4, 5))
        case "stochpool":
            cells = windows(layer, np.maximum(x, 0))
            result = (cells**2).sum(axis=(4, 5)) / np.maximum(cells.sum(axis=(4, 5)), 1e-30)
        case "dropout":
            result = x * layer.evaluation_scale()
        case "sigmoid":
            result = sigmoid(x)
        case "tanh":
            result = np.tanh(x)
        case "relu":
            result = np.maximum(x, 0)
        case "leakyrelu":
            result = np.where(x < 0, float(layer.argument or 0.01) * x, x)
        case "gelu":
            result = x * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2))) / 2
        case "silu":
            result = x * sigmoid(x)
        case "residual":
            result = apply_layers(layer.body, x) + apply_layers(layer.shortcut, x)
        case "flatten":
            result = x.reshape(len(x), -1)
        case _:
            raise ValueError(f"unknown layer {layer.kind}")
    if layer.bias is not None:
        result = result + layer.bias.reshape(-1, *[1] * (result.ndim - 2))
    return result


def torch_layer(layer: Layer) -> Any:
    """Stochastic pooling and dropout with scale=test are given as they evaluate."""
    from torch import nn

    def preceded(module: Any, function: Callable[[Any], Any]) -> Any:
        module.register_forward_pre_hook(lambda _, inputs: function(inputs[0]))
        return module

    weight, has_bias = layer.weight, layer.bias is not None
    match layer.kind:
        case "dense":
            return preceded(nn.Linear(weight.shape[1], weight.shape[0], has_bias), lambda x: x.flatten(1))
        case "conv":
            return nn.Conv2d(weight.shape[1], weight.shape[0], *layer.window(), bias=has_bias)
        case "avgpool":
            return nn.AvgPool2d(*layer.window())
        case "maxpool":
            return nn.MaxPool2d(*layer.window())
        case "stochpool":
            size, stride, pad = layer.window()
            mean = partial(nn.functional.avg_pool2d, kernel_size=size, stride=stride, padding=pad)
            return preceded(nn.Identity(), lambda x: mean(x.relu() ** 2) / mean(x.relu()).clamp(min=1e-30))
        case "dropout" if layer.evaluation_scale() == 1:
            return nn.Dropout(float(layer.argument))
        case "dropout":
            return preceded(nn.Identity(), lambda x: x * layer.evaluation_scale())
        case "leakyrelu":
            return nn.LeakyReLU(float(layer.argument or 0.01))
        case "residual":
            block = nn.Module()
            block.body = nn.Sequential(*map(torch_layer, layer.body))
            block.shortcut = nn.Sequential(*map(torch_layer, layer.shortcut))
            block.forward = lambda x: block.body(x) + block.shortcut(x)
            return block
        case _:
            activations = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}
            return {**activations, "flatten": nn.Flatten}[layer.kind]()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    np.save(sys.argv[3], Model(sys.argv[1]).predict(np.load(sys.argv[2])))
