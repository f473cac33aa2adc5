"""Checks that `dtrain bench` tells what users get, and what checkpoints cost. Prints Markdown tables.

python3 bench/whole_process.py                    each added step of `dtrain train`, timed from outside
python3 bench/whole_process.py --checkpoints speech-1024
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from compare import HERE, print_table
from workloads import MAIN, WORKLOADS, Workload

VALID_ROWS = 2048
CHECKPOINTS = 5
SHORT_EPOCHS = 3


class Trial:
    """A workload on random files, trained with validation after every epoch."""

    def __init__(self, work: Workload, folder: Path, args: argparse.Namespace) -> None:
        self.epoch_steps = math.ceil(work.rows() / work.bunch)
        self.folder, self.dtrain = folder, args.dtrain
        self.keys = [key for key in work.keys() if not key.startswith("input")]  # noqa: SIM118
        self.keys += [f"device={args.device}", f"precision={args.precision}", "layout=chw"]
        random = np.random.default_rng(1)
        for name, rows in ("train", self.epoch_steps * work.bunch), ("valid", VALID_ROWS):
            x, y = (random.random((rows, *shape), np.float32) for shape in (work.shape, (work.outputs(),)))
            for side, values in ("x", x), ("y", y.argmax(1) if work.loss == "xent" else y):
                path = folder / f"{name}_{side}.npy"
                np.save(path, values)
                self.keys.append(f"{name}_{side}={path}")
        self.step_seconds: float = json.loads(self.run("bench"))["us_per_step"] / 1e6

    def run(self, command: str, *keys: str) -> str:
        done = subprocess.run([self.dtrain, command, *self.keys, *keys], capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        return done.stdout

    def epochs_in(self, seconds: float) -> int:
        return math.ceil(seconds / (self.step_seconds * self.epoch_steps))

    def train(self, epochs: int, *keys: str) -> tuple[float, float]:
        """Seconds of the whole process, and of its epochs after the first few by its own metrics."""
        out = self.folder / "run"
        started = time.perf_counter()
        self.run("train", f"epochs={epochs}", f"out={out}", *keys)
        seconds = time.perf_counter() - started
        lines = (out / "metrics.jsonl").read_text().splitlines()[SHORT_EPOCHS:]
        shutil.rmtree(out)
        return seconds, sum(json.loads(line)["seconds"] for line in lines)


def added_steps(trial: Trial, seconds: float) -> list[str]:
    added = trial.epochs_in(seconds)
    short, _ = trial.train(SHORT_EPOCHS)
    long, inside = trial.train(SHORT_EPOCHS + added)
    times = [trial.step_seconds, *(total / (added * trial.epoch_steps) for total in (inside, long - short))]
    return [*(f"{1e6 * step:.1f}" for step in times), f"{times[2] / times[0] - 1:+.1%}"]


def checkpoint_cost(trial: Trial, seconds: float) -> list[str]:
    """Several checkpoints in a short run make their cost stand out from the noise. The last has time to end."""
    epochs = SHORT_EPOCHS + trial.epochs_in(seconds)
    every = epochs * trial.epoch_steps // (CHECKPOINTS + 1) + 1
    _, without = trial.train(epochs)
    _, saving = trial.train(epochs, f"checkpoint_every={every}")
    cost = (saving - without) / CHECKPOINTS
    return [f"{without:.3f}", f"{saving:.3f}", f"{1e3 * cost:.1f}", f"{cost / 30:.3%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(MAIN), help=", ".join(WORKLOADS))
    parser.add_argument("--dtrain", default=str(HERE.parent / "build" / "dtrain"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--precision", choices=["fp32", "tf32", "bf16"], default="bf16")
    parser.add_argument("--seconds", type=float, default=10, help="of training in each long run")
    parser.add_argument("--checkpoints", action="store_true", help="time checkpoints instead")
    args = parser.parse_args()

    measure = checkpoint_cost if args.checkpoints else added_steps
    rows = []
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, *measure(Trial(WORKLOADS[name], Path(folder), args), args.seconds)])
        print(*rows[-1], file=sys.stderr, flush=True)
    if args.checkpoints:
        header = ["s without", f"s with {CHECKPOINTS} checkpoints", "ms a checkpoint", "share of 30 s"]
    else:
        header = ["µs a step in bench", "in train, by its metrics", "in train, from outside", "over bench"]
    print_table(["workload", *header], rows)


if __name__ == "__main__":
    main()
