"""Times one peer's training step on one workload; compare.py runs this.

A step gathers its bunch from data on the device, then runs forward, backward and the update, with fp32
master weights. Prints a JSON line for each precision, in the fields of `dtrain bench`.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workloads import LR, WORKLOADS, Layer, Workload

STARTED = time.perf_counter()
BLOCKS, BLOCK_SECONDS = 7, 0.1


@dataclass
class Stepper:
    run: Callable[[], object]
    wait: Callable[[], object]
    steps: int = 1  # in one run


def microseconds_a_step(stepper: Stepper) -> float:
    def block(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            stepper.run()
        stepper.wait()
        return (time.perf_counter() - start) / runs

    block(3)
    runs = max(2, round(BLOCK_SECONDS / block(3)))
    return statistics.median(block(runs) for _ in range(BLOCKS)) / stepper.steps * 1e6


def torch_net(work: Workload) -> Any:
    import torch
    from torch import nn

    class Apply(nn.Module):  # type: ignore[misc]
        def __init__(self, function: Callable[..., Any], *branches: Any) -> None:
            super().__init__()
            self.function, self.branches = function, nn.ModuleList(branches)

        def forward(self, x: Any) -> Any:
            return self.function(x, *self.branches)

    def batchnorm(channels: int) -> Any:
        norm = nn.BatchNorm2d(channels)
        norm.num_batches_tracked = None  # counting would cost a kernel a step
        return norm

    def module(layer: Layer, x: Any) -> Any:
        size, inputs = int(layer.size), x.shape[1]
        window = (size, layer.stride or size, layer.pad)
        makers: dict[str, Callable[[], Any]] = {
            "dense": lambda: nn.Linear(inputs, size, layer.bias),
            "conv": lambda: nn.Conv2d(inputs, size, layer.k, layer.stride or 1, layer.pad, bias=layer.bias),
            "avgpool": lambda: nn.AvgPool2d(*window) if size else Apply(lambda x: x.mean((2, 3))),
            "maxpool": lambda: nn.MaxPool2d(*window) if size else Apply(lambda x: x.amax((2, 3))),
            "batchnorm": lambda: batchnorm(inputs),
            "residual": lambda: Apply(
                lambda x, body, shortcut: body(x) + shortcut(x), sequence(layer.body, x), sequence(layer.shortcut, x)
            ),
            "dropout": lambda: nn.Dropout(layer.size),
            "scale": lambda: Apply(lambda x: x * layer.size),
            "flatten": nn.Flatten,
            "sigmoid": nn.Sigmoid,
            "tanh": nn.Tanh,
            "relu": nn.ReLU,
            "gelu": nn.GELU,
        }
        return makers[layer.kind]()

    def sequence(layers: tuple[Layer, ...], x: Any) -> Any:
        net = nn.Sequential()
        for layer in layers:
            x = net.append(module(layer, x))[-1](x)
        return net

    with torch.no_grad():
        return sequence(work.layers(), torch.zeros(1, *work.shape))


def torch_stepper(work: Workload, precision: str, device: str, compiled: bool) -> Stepper:
    """Eager PyTorch, or torch.compile with the whole step, optimiser included, in a CUDA graph."""
    import torch

    on_gpu = device == "cuda"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.benchmark = True
    net = torch_net(work).to(device)
    if any(layer.kind == "conv" and layer.size >= 16 for layer in work.layers()):
        net = net.to(memory_format=torch.channels_last)  # slower with few maps
    inputs = torch.randn(work.rows(), *work.shape, device=device)
    if work.loss == "xent":
        targets = torch.randint(work.outputs(), (work.rows(),), device=device)
    else:
        targets = torch.rand(work.rows(), work.outputs(), device=device)
    bunch = torch.randint(work.rows(), (work.bunch,), device=device)
    fused = {"fused": True} if on_gpu else {}
    if work.optimizer == "adamw":
        optimizer: Any = torch.optim.AdamW(net.parameters(), LR, weight_decay=0, capturable=compiled, **fused)
    else:
        optimizer = torch.optim.SGD(net.parameters(), LR, work.momentum, **fused)

    def loss_of(rows: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            outputs = net(inputs[rows]).float()
        if work.loss == "xent":
            return torch.nn.functional.cross_entropy(outputs, targets[rows])
        return (outputs - targets[rows]).square().sum() / (2 * work.bunch)

    if compiled:
        torch.compiler.reset()
    loss = torch.compile(loss_of) if compiled else loss_of

    def step() -> None:
        optimizer.zero_grad()
        loss(bunch).backward()
        optimizer.step()

    if not compiled:
        return Stepper(step, torch.cuda.synchronize if on_gpu else lambda: None)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # capture needs a warm-up off the default stream
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # A graph does not keep alive the tensors that it reads; `step` does.
    return Stepper(lambda: (graph.replay(), step), torch.cuda.synchronize)


def jax_stepper(work: Workload, precision: str) -> Stepper:
    """Many steps in one jitted, unrolled scan. Dense nets only."""
    import jax
    import jax.numpy as jnp

    steps, dtype = 20, jnp.bfloat16 if precision == "bf16" else jnp.float32
    activations = {"sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh, "relu": jax.nn.relu}
    seed = jax.random.key(0, impl="rbg")
    widths = [work.shape[0]] + [int(layer.size) for layer in work.layers() if layer.kind == "dense"]

    def loss(weights: Any, x: Any, t: Any, key: Any) -> Any:
        x, remaining = x.astype(dtype), iter(weights)
        for i, layer in enumerate(work.layers()):
            if layer.kind == "dense":
                w, b = next(remaining)
                x = x @ w.astype(dtype) + b.astype(dtype)
            elif layer.kind == "dropout":
                x = x * jax.random.bernoulli(jax.random.fold_in(key, i), 1 - layer.size, x.shape)
            else:
                x = activations[layer.kind](x)
        return jnp.square(x.astype(jnp.float32) - t).sum() / (2 * work.bunch)

    def direction(gradient: Any, moments: Any, count: Any) -> tuple[Any, Any]:
        if work.optimizer == "adamw":
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments[0], gradient)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], gradient)
            c1, c2 = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
            return jax.tree.map(lambda m, v: m * c1 / (jnp.sqrt(v * c2) + 1e-8), first, second), [first, second]
        if work.momentum:
            velocity = jax.tree.map(lambda v, g: work.momentum * v + g, moments[0], gradient)
            return velocity, [velocity]
        return gradient, []

    def scan(state: Any, inputs: Any, targets: Any, bunches: Any) -> Any:
        def step(state: Any, rows: Any) -> tuple[Any, None]:
            weights, moments, count, key = state
            key, draws = jax.random.split(key)
            change, moments = direction(jax.grad(loss)(weights, inputs[rows], targets[rows], draws), moments, count)
            return (jax.tree.map(lambda w, d: w - LR * d, weights, change), moments, count + 1, key), None

        return jax.lax.scan(step, state, bunches, unroll=steps if work.bunch in range(101, 1025) else 4)[0]

    start = [
        (0.02 * jax.random.normal(seed, pair), jnp.zeros(pair[1])) for pair in zip(widths, widths[1:], strict=False)
    ]
    moment_count = 2 if work.optimizer == "adamw" else int(work.momentum > 0)
    zeros = [jax.tree.map(jnp.zeros_like, start) for _ in range(moment_count)]
    state = (start, zeros, jnp.float32(1), jax.random.key(1, impl="rbg"))
    data = (
        jax.random.normal(seed, (work.rows(), widths[0])),
        jax.random.uniform(seed, (work.rows(), widths[-1])),
        jax.random.randint(seed, (steps, work.bunch), 0, work.rows()),
    )
    jitted = jax.jit(scan, donate_argnums=0)

    def run() -> None:
        nonlocal state
        state = jitted(state, *data)

    return Stepper(run, lambda: jax.block_until_ready(state), steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["eager", "compiled", "jax"])
    parser.add_argument("workload", choices=list(WORKLOADS))
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("precisions", nargs="+", choices=["fp32", "tf32", "bf16"])
    parser.add_argument("--await-turn", action="store_true", help="once compiled, print a line and wait for one")
    args = parser.parse_args()
    work = WORKLOADS[args.workload]
    for precision in args.precisions:
        if args.peer == "jax":
            stepper = jax_stepper(work, precision)
        else:
            stepper = torch_stepper(work, precision, args.device, args.peer == "compiled")
        stepper.run()
        stepper.wait()
        first = time.perf_counter() - STARTED
        if args.await_turn:
            print(flush=True)
            if not sys.stdin.readline():
                return
        result = {"precision": precision, "first_step_seconds": first, "us_per_step": microseconds_a_step(stepper)}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
