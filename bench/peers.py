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


def residual(x: Any, body: Any, shortcut: Any) -> Any:
    return body(x) + shortcut(x)


def recur(x: Any, gru: Any) -> Any:
    """Only a float32 input reaches cuDNN's GRU, which autocast then runs in 16 bits."""
    return gru(x.float())[0]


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

    def by_frame(x: Any) -> Any:
        """A sequence is [rows][maps][frames][bins], or once it is flat [rows][frames][values]."""
        return x.transpose(1, 2).flatten(2) if x.dim() == 4 else x

    def dense(layer: Layer, x: Any) -> Any:
        if not work.frames:
            return nn.Linear(x.shape[1], int(layer.size), layer.bias)
        return Apply(
            lambda x, linear: linear(by_frame(x)), nn.Linear(by_frame(x).shape[2], int(layer.size), layer.bias)
        )

    def convolution(kind: Any, layer: Layer, maps: int) -> Any:
        made = kind(maps, int(layer.size), layer.k, layer.stride or 1, layer.pad or 0, bias=layer.bias)
        if not layer.causal:
            return made
        made.padding = (layer.k[0] - 1, made.padding[1])
        return Apply(lambda x, conv: conv(x)[:, :, : work.frames], made)

    def module(layer: Layer, x: Any) -> Any:
        size, inputs = int(layer.size), x.shape[1]
        window = (size, layer.stride or size, layer.pad or 0)
        makers: dict[str, Callable[[], Any]] = {
            "dense": lambda: dense(layer, x),
            "gru": lambda: Apply(recur, nn.GRU(x.shape[2], size, batch_first=True)),
            "unflatten": lambda: Apply(lambda x: x.unflatten(2, (size, -1)).transpose(1, 2)),
            "conv": lambda: convolution(nn.Conv2d, layer, inputs),
            "upconv": lambda: convolution(nn.ConvTranspose2d, layer, inputs),
            "avgpool": lambda: nn.AvgPool2d(*window) if size else Apply(lambda x: x.mean((2, 3))),
            "maxpool": lambda: nn.MaxPool2d(*window) if size else Apply(lambda x: x.amax((2, 3))),
            "batchnorm": lambda: batchnorm(inputs),
            "residual": lambda: Apply(residual, sequence(layer.body, x), sequence(layer.shortcut, x)),
            "dropout": lambda: nn.Dropout(layer.size),
            "scale": lambda: Apply(lambda x: x * layer.size),
            "flatten": nn.Flatten,
            "sigmoid": nn.Sigmoid,
            "tanh": nn.Tanh,
            "relu": nn.ReLU,
            "gelu": nn.GELU,
            "silu": nn.SiLU,
            "leakyrelu": nn.LeakyReLU,
        }
        return makers[layer.kind]()

    def sequence(layers: tuple[Layer, ...], x: Any) -> Any:
        net = nn.Sequential()
        for layer in layers:
            x = net.append(module(layer, x))[-1](x)
        return net

    with torch.no_grad():
        return sequence(work.layers(), torch.zeros(1, *work.row_shape()))


def straighten(net: Any) -> list[Any]:
    """The modules in their order, with "keep" and "add" around each residual body that has no shortcut of its own."""
    steps = []
    for module in net:
        is_group = getattr(module, "function", None) is residual and not module.branches[1]
        steps += ["keep", *straighten(module.branches[0]), "add"] if is_group else [module]
    return steps


def run_steps(steps: list[Any], x: Any, kept: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    for step in steps:
        if not isinstance(step, str):
            x = step(x)
        elif step == "keep":
            kept = (*kept, x)
        else:
            x, kept = x + kept[-1], kept[:-1]
    return x, kept


def sequence_loss(net: Any, inputs: Any, targets: Any, prepare: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """torch.compile stops at a GRU, and one inside nested modules would leave it only single layers to compile. So the
    layers before the GRU and those after it are each one function for `prepare`."""
    steps = straighten(net)
    (gru,) = (i for i, step in enumerate(steps) if getattr(step, "function", None) is recur)
    before, after = steps[:gru], steps[gru + 1 :]

    def encode(rows: Any) -> Any:
        return run_steps(before, inputs[rows], ())

    def decode(x: Any, kept: tuple[Any, ...], rows: Any) -> Any:
        return compressed_loss(run_steps(after, x, kept)[0][:, 0].float(), *targets[rows].unbind(1))

    encoder, decoder = prepare(encode), prepare(decode)

    def loss(rows: Any) -> Any:
        x, kept = encoder(rows)
        return decoder(steps[gru](x), kept, rows)

    return loss


def compressed_loss(mask: Any, clean: Any, noisy: Any, cosine: Any) -> Any:
    a, b = (mask * noisy + 1e-6) ** 0.3, (clean + 1e-6) ** 0.3
    return ((a - b).square() + 0.6 * a * b * (1 - cosine)).mean()


def torch_stepper(work: Workload, precision: str, device: str, peer: str) -> Stepper:
    """Eager PyTorch; its whole step, optimiser included, captured in a CUDA graph; or compiled and captured."""
    import torch

    compiled, captured = peer == "compiled", peer != "eager"
    on_gpu = device == "cuda"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.benchmark = True
    net = torch_net(work).to(device)
    if any(layer.kind == "conv" and layer.size >= 16 for layer in work.layers()):
        net = net.to(memory_format=torch.channels_last)  # slower with few maps
    inputs = torch.randn(work.rows(), *work.row_shape(), device=device)
    if work.loss == "xent":
        targets = torch.randint(work.outputs(), (work.rows(),), device=device)
    elif work.loss == "compressed":
        targets = torch.rand(work.rows(), 3, work.frames, work.outputs(), device=device)
    else:
        targets = torch.rand(work.rows(), work.outputs(), device=device)
    bunch = torch.randint(work.rows(), (work.bunch,), device=device)
    fused = {"fused": True} if on_gpu else {}
    if work.optimizer == "adamw":
        optimizer: Any = torch.optim.AdamW(net.parameters(), LR, weight_decay=0, capturable=captured, **fused)
    else:
        optimizer = torch.optim.SGD(net.parameters(), LR, work.momentum, **fused)

    def loss_of(rows: Any) -> Any:
        outputs = net(inputs[rows]).float()
        if work.loss == "xent":
            return torch.nn.functional.cross_entropy(outputs, targets[rows])
        return (outputs - targets[rows]).square().sum() / (2 * work.bunch)

    if compiled:
        torch.compiler.reset()
    prepare: Callable[[Any], Any] = torch.compile if compiled else lambda function: function
    loss = sequence_loss(net, inputs, targets, prepare) if work.frames else prepare(loss_of)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            value = loss(bunch)
        value.backward()
        if work.clip:
            torch.nn.utils.clip_grad_norm_(net.parameters(), work.clip)
        optimizer.step()

    if not captured:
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
    activations = {"sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh, "relu": jax.nn.relu, "silu": jax.nn.silu}
    activations |= {"leakyrelu": jax.nn.leaky_relu, "gelu": lambda x: jax.nn.gelu(x, approximate=False)}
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
        if work.loss == "xent":
            return -jnp.take_along_axis(jax.nn.log_softmax(x.astype(jnp.float32)), t[:, None], 1).mean()
        return jnp.square(x.astype(jnp.float32) - t).sum() / (2 * work.bunch)

    def direction(gradient: Any, moments: Any, count: Any) -> tuple[Any, Any]:
        if work.clip:
            norm = jnp.sqrt(sum(jnp.square(g).sum() for g in jax.tree.leaves(gradient)))
            gradient = jax.tree.map(lambda g: g * jnp.minimum(1, work.clip / (norm + 1e-6)), gradient)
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
        jax.random.randint(seed, (work.rows(),), 0, widths[-1])
        if work.loss == "xent"
        else jax.random.uniform(seed, (work.rows(), widths[-1])),
        jax.random.randint(seed, (steps, work.bunch), 0, work.rows()),
    )
    jitted = jax.jit(scan, donate_argnums=0)

    def run() -> None:
        nonlocal state
        state = jitted(state, *data)

    return Stepper(run, lambda: jax.block_until_ready(state), steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["eager", "captured", "compiled", "jax"])
    parser.add_argument("workload", choices=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("precisions", nargs="+", choices=["fp32", "tf32", "bf16"])
    parser.add_argument("--await-turn", action="store_true", help="once compiled, print a line and wait for one")
    args = parser.parse_args()
    work = WORKLOADS[args.workload]
    for precision in args.precisions:
        if args.peer == "jax":
            stepper = jax_stepper(work, precision)
        else:
            stepper = torch_stepper(work, precision, args.device, args.peer)
        stepper.run()
        stepper.wait()
        first = time.perf_counter() - STARTED
        if args.await_turn:
            print(flush=True)
            if not sys.stdin.readline():
                return
        result = {"precision": precision, "first_step_seconds": first, "us_per_step": microseconds_a_step(stepper)}
        print(json.dumps(result), flush=True)
        if args.await_turn:
            sys.stdin.read()  # leaving takes seconds, and would disturb whoever is timed next


if __name__ == "__main__":
    main()
