"""What a second CPU rank gains on the speech net, beside PyTorch DDP on the same cores. Prints a Markdown table.

    python3 bench/scaling.py [--pairs 9] [allreduce] [block]

A pair is a run on one rank and a run on two, with the same rows a rank and one thread each. It needs two
idle cores, and about a minute a pair.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ranks import mpirun, train
from workloads import LR, WORKLOADS


@dataclass(frozen=True)
class Case:
    workload: str
    exchange: str
    epoch_steps: int  # under block, an epoch of 50 steps ends in one sync
    untimed_epochs: int  # where a run is so short that its first touch of memory would show. DDP has two such steps
    epochs: int
    peer_steps: int

    def dtrain_rate(self, ranks: int, folder: Path) -> float:
        """Rows a second."""
        work = WORKLOADS[self.workload]
        bunch, rows = ranks * work.bunch, ranks * work.bunch * self.epoch_steps
        keys = [f"net={work.net}", f"bunch={bunch}", "loss=sse", f"lr={LR}", f"momentum={work.momentum}"]
        keys += [f"train_x={folder}/x.npy", f"train_y={folder}/y.npy", f"train_range=0-{rows - 1}"]
        epochs = train(ranks, [*keys, f"exchange={self.exchange}", f"epochs={self.untimed_epochs + self.epochs}"])
        return statistics.harmonic_mean(epoch["samples_per_s"] for epoch in epochs[self.untimed_epochs :])

    def ddp_rate(self, ranks: int, folder: Path) -> float:
        meeting_file = folder / "meeting"
        meeting_file.unlink(missing_ok=True)
        script = str(Path(__file__).with_name("ddp.py"))
        arguments = [self.workload, self.peer_steps, meeting_file, WORKLOADS[self.workload].bunch]
        return float(mpirun(ranks, [sys.executable, script, *map(str, arguments)]))


CASES = {
    "allreduce": Case("speech-1024", "allreduce", epoch_steps=2, untimed_epochs=1, epochs=2, peer_steps=4),
    "block": Case("speech-128", "block", epoch_steps=50, untimed_epochs=0, epochs=2, peer_steps=10),
}


def measure(case: Case, pairs: int, folder: Path) -> None:
    work, random = WORKLOADS[case.workload], np.random.default_rng(1)
    rows = 2 * work.bunch * case.epoch_steps
    np.save(folder / "x.npy", random.standard_normal((rows, *work.shape), np.float32))
    np.save(folder / "y.npy", random.random((rows, work.outputs()), np.float32))

    programs: dict[str, Callable[[int, Path], float]] = {
        f"dtrain, {case.exchange}": case.dtrain_rate,
        "PyTorch DDP": case.ddp_rate,
    }
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}
    for _ in range(pairs):
        for name, rate in programs.items():
            rates[name].append((rate(1, folder), rate(2, folder)))
            print(name, *(f"{value:.0f}" for value in rates[name][-1]), file=sys.stderr)
    for name, measured in rates.items():
        one, two = (statistics.median(side) for side in zip(*measured))
        gains = [both / alone for alone, both in measured]
        gain = f"{statistics.median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"
        print(f"| {name} | {work.bunch} | {one:.0f} | {two:.0f} | {gain} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=9)
    options = parser.parse_args()
    print("| program | rows a rank | 1 rank, rows/s | 2 ranks, rows/s | gain: median (range) |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            measure(CASES[name], options.pairs, Path(folder))


if __name__ == "__main__":
    main()
