"""The benchmark's workloads. dtrain and the peers build their nets from the same text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from family import draw

# Random data, resident on the device: so many rows, or fewer that fill so many bytes. `dtrain bench` makes the same.
DATA_ROWS, DATA_BYTES = 32768, 1 << 30
LR = 1e-4


@dataclass(frozen=True)
class Layer:
    kind: str
    size: float = 0  # outputs, maps, a pool's window (0 is global), a dropout rate or a scale
    k: tuple[int, ...] = ()  # these three are height and width, or empty for the layer's default
    stride: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    bias: bool = True
    causal: bool = False
    body: tuple["Layer", ...] = ()
    shortcut: tuple["Layer", ...] = ()


def read_pair(text: str) -> tuple[int, ...]:
    sides = tuple(int(side) for side in text.split("x") if side)
    return (sides * 2)[:2]


def read_layer(word: str) -> Layer:
    kind, _, rest = word.partition(":")
    size, *options = rest.split(",")
    given = dict(option.split("=") for option in options if option != "causal")
    k, stride, pad = (read_pair(given.pop(key, "")) for key in ("k", "stride", "pad"))
    bias = given.pop("bias", "true") == "true"
    if given:
        raise ValueError(f"the peers cannot build {word}")
    return Layer(kind, 0 if size in ("", "global") else float(size), k, stride, pad, bias, "causal" in options)


def read_layers(words: Iterator[str]) -> tuple[tuple[Layer, ...], str]:
    """The layers up to the next "|" or ")", and that mark."""
    layers: list[Layer] = []
    for word in words:
        if word in ("|", ")"):
            return tuple(layers), word
        layer = read_layer(word.rstrip("("))
        if word.endswith("("):
            body, mark = read_layers(words)
            layer = replace(layer, body=body, shortcut=read_layers(words)[0] if mark == "|" else ())
        layers.append(layer)
    return tuple(layers), ""


@dataclass(frozen=True)
class Workload:
    net: str
    shape: tuple[int, ...]
    bunch: int
    momentum: float = 0.0
    optimizer: str = "sgd"
    loss: str = "sse"  # or xent, with class labels, or compressed
    frames: int = 0  # in a sequence, whose `shape` is that of a frame
    clip: float = 0

    def layers(self) -> tuple[Layer, ...]:
        return read_layers(iter(self.net.split()))[0]

    def outputs(self) -> int:
        if self.loss == "compressed":
            return self.shape[0]
        return int([layer for layer in self.layers() if layer.kind == "dense"][-1].size)

    def row_shape(self) -> tuple[int, ...]:
        return (1, self.frames, *self.shape) if self.frames else self.shape

    def rows(self) -> int:
        return min(DATA_ROWS, DATA_BYTES // (4 * math.prod(self.row_shape())))

    def keys(self) -> list[str]:
        """The workload as dtrain's command line."""
        rule = f"momentum={self.momentum}" if self.optimizer == "sgd" else f"optimizer={self.optimizer}"
        shape = "x".join(map(str, self.shape))
        keys = [f"net={self.net}", f"input_shape={shape}", f"bunch={self.bunch}", f"loss={self.loss}", f"lr={LR}", rule]
        return keys + [f"{key}={value}" for key, value in (("frames", self.frames), ("clip", self.clip)) if value]


def net_of(recipe: str) -> str:
    """The indented lines after `net =`, in one of examples/."""
    text = (Path(__file__).resolve().parents[1] / "examples" / recipe).read_text()
    return " ".join(text.split("\nnet =\n")[1].split("\n\n")[0].split())


SPEECH = "dropout:0.1 " + 3 * "dense:2048 sigmoid dropout:0.2 " + "dense:257"
LENET = "conv:6,k=5 sigmoid avgpool:2 conv:12,k=5 sigmoid avgpool:2 flatten dense:10 sigmoid"
ZEILER = 3 * "conv:64,k=5,pad=2 relu maxpool:3,stride=2 " + "flatten dense:10"

MAIN = {
    "speech-128": Workload(SPEECH, (2827,), 128, 0.9),
    "speech-1024": Workload(SPEECH, (2827,), 1024, 0.9),
    "speech-8192": Workload(SPEECH, (2827,), 8192, 0.9),
    "mlp": Workload("dense:1000 sigmoid dense:10 sigmoid", (784,), 100),
    "lenet": Workload(LENET, (1, 28, 28), 50),
    "zeiler": Workload(ZEILER, (1, 28, 28), 128, 0.9),
}

# Other widths, depths, activations, bunches and optimisers.
OTHERS = {
    "deep-adamw": Workload(6 * "dense:700 tanh " + "dense:129", (903,), 300, optimizer="adamw"),
    "wide-relu": Workload(2 * "dense:3000 relu dropout:0.3 " + "dense:1000", (1500,), 3000, 0.9),
    "huge-relu": Workload(3 * "dense:4096 relu " + "dense:1000", (4096,), 8192, 0.9),
    "narrow-tanh": Workload(3 * "dense:256 tanh " + "dense:40", (128,), 16384, 0.9),
    "colour-adamw": Workload(
        "conv:32,k=3,pad=1 relu maxpool:2 conv:96,k=3,pad=1 relu maxpool:2 flatten dense:256 relu dense:10",
        (3, 32, 32),
        256,
        optimizer="adamw",
    ),
    "many-maps": Workload(
        2 * "conv:128,k=3,pad=1 relu " + "maxpool:2 " + 2 * "conv:256,k=3,pad=1 relu " + "maxpool:2 flatten dense:10",
        (3, 32, 32),
        128,
        0.9,
    ),
}

RESNETS = {
    "resnet9": Workload(net_of("cifar10-resnet9.ini"), (3, 32, 32), 512, 0.9, loss="xent"),
    "resnet18": Workload(net_of("resnet18.ini"), (3, 224, 224), 256, 0.9, loss="xent"),
}

SEQUENCES = {
    "unet": Workload(
        net_of("speech-realtime.ini"), (257,), 64, optimizer="adamw", loss="compressed", frames=188, clip=1
    ),
}

NAMED = MAIN | OTHERS | RESNETS | SEQUENCES
DRAWN = {f"drawn-{number}": Workload(**draw(number)) for number in range(1, 241)}
FAMILY = list(DRAWN)[:24]
WORKLOADS = NAMED | DRAWN
