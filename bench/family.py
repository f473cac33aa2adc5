"""Nets drawn from what users train, so that tuning cannot favour a few shapes. Each follows from its number."""

import math
import random
from typing import Any

ACTIVATIONS = ["sigmoid", "tanh", "relu", "gelu", "silu", "leakyrelu"]


def log_uniform(draws: random.Random, low: int, high: int) -> int:
    """Half of them are powers of two, as people like those."""
    exponent = draws.uniform(math.log2(low), math.log2(high))
    return min(max(round(2 ** draws.choice([exponent, round(exponent)])), low), high)


def dense_net(draws: random.Random, activation: str) -> dict[str, Any]:
    hidden = f"dense:{log_uniform(draws, 64, 4096)} {activation} " + draws.choice(["", "", "dropout:0.2 "])
    loss = draws.choice(["xent", "sse"])
    outputs = log_uniform(draws, 2, 10000 if loss == "xent" else 1000)
    net = hidden * draws.randint(1, 7) + f"dense:{outputs}"
    return {"net": net, "shape": (log_uniform(draws, 64, 4096),), "bunch": log_uniform(draws, 32, 8192), "loss": loss}


def convolutional_net(draws: random.Random, activation: str) -> dict[str, Any]:
    norm = draws.choice(["", ",bias=false batchnorm", ",bias=false batchnorm"])
    maps, side, words = draws.choice([16, 32, 48, 64]), draws.choice([28, 32, 64]), []
    for _ in range(draws.randint(2, 4)):
        stride, pool = draws.choice([(2, ""), (1, "maxpool:2")])
        words += [f"conv:{maps},k=3,pad=1,stride={stride}{norm}", activation, pool]
        if draws.random() < 0.5:
            words += ["residual(", f"conv:{maps},k=3,pad=1{norm}", activation, ")"]
        maps *= 2
    net = " ".join([*filter(None, words), "avgpool:global", f"dense:{log_uniform(draws, 10, 1000)}"])
    return {"net": net, "shape": (3, side, side), "bunch": log_uniform(draws, 32, 512), "loss": "xent"}


def draw(number: int) -> dict[str, Any]:
    """The fields of a Workload. Every fourth is convolutional."""
    draws = random.Random(number)
    fields = (dense_net if number % 4 else convolutional_net)(draws, draws.choice(ACTIVATIONS))
    optimizer: dict[str, Any] = draws.choice([{"momentum": 0.9}, {"optimizer": "adamw"}])
    return fields | optimizer | {"clip": draws.choice([0, 0, 1])}
