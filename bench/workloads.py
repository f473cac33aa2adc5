"""The benchmark's workloads. dtrain and the peers build their nets from the same text."""

from dataclasses import dataclass

ROWS = 32768  # of random data, resident on the device
LR = 1e-4


@dataclass(frozen=True)
class Layer:
    kind: str
    size: float = 0  # outputs, maps, a pool's window or a dropout rate
    k: int = 0
    stride: int = 0  # 0 is the layer's default
    pad: int = 0


@dataclass(frozen=True)
class Workload:
    net: str
    shape: tuple[int, ...]
    bunch: int
    momentum: float = 0.0
    optimizer: str = "sgd"

    def layers(self) -> list[Layer]:
        layers = []
        for word in self.net.split():
            kind, _, rest = word.partition(":")
            size, *options = rest.split(",")
            pairs = (option.split("=") for option in options)
            layers.append(Layer(kind, float(size or 0), **{key: int(value) for key, value in pairs}))
        return layers

    def outputs(self) -> int:
        return int([layer for layer in self.layers() if layer.kind == "dense"][-1].size)

    def keys(self) -> list[str]:
        """The workload as dtrain's command line."""
        rule = f"momentum={self.momentum}" if self.optimizer == "sgd" else f"optimizer={self.optimizer}"
        shape = "x".join(map(str, self.shape))
        return [f"net={self.net}", f"input_shape={shape}", f"bunch={self.bunch}", "loss=sse", f"lr={LR}", rule]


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

WORKLOADS = MAIN | OTHERS
