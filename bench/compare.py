"""Times dtrain's real loop beside PyTorch and JAX, one process at a time, and prints Markdown tables.

python3 bench/compare.py                  the six main workloads on the GPU
python3 bench/compare.py --device cpu mlp lenet
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from workloads import MAIN, WORKLOADS

HERE = Path(__file__).resolve().parent
TITLES = {"dtrain": "dtrain", "eager": "PyTorch eager", "compiled": "PyTorch compiled", "jax": "JAX"}


@dataclass
class Result:
    times: dict[str, float]  # microseconds a step, by precision
    first_step_seconds: float
    peak_megabytes: int

    def best(self) -> float:
        return min(self.times.values())

    def cell(self) -> str:
        return f"{self.best():.1f} ({min(self.times, key=self.times.__getitem__)})"


def run(commands: list[list[str]], device: str) -> Result:
    """Runs programs that print JSON lines. Start-up and memory are the first precision's, as the driver sees them."""
    watch = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    watcher = subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) if device == "cuda" else None
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or JAX takes most of the card
    lines, used = [], [0]
    try:
        for command in commands:
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
                for line in child.stdout or ():
                    lines.append(json.loads(line))
                    if watcher:
                        watcher.terminate()
            if child.returncode:
                raise SystemExit(f"{' '.join(command)} exited with {child.returncode}")
    finally:
        if watcher:
            watcher.terminate()
            used += [int(word) for word in watcher.communicate()[0].split()]
    times = {line["precision"]: line["us_per_step"] for line in lines}
    return Result(times, lines[0]["first_step_seconds"], max(used))


def measure(name: str, args: argparse.Namespace) -> dict[str, Result]:
    work = WORKLOADS[name]
    precisions = args.precisions or (["bf16", "tf32"] if args.device == "cuda" else ["fp32"])
    bench = [args.dtrain, "bench", *work.keys(), f"device={args.device}"]
    commands = {"dtrain": [[*bench, f"precision={precision}"] for precision in precisions]}
    for peer in args.peers or (["eager", "compiled", "jax"] if args.device == "cuda" else ["eager"]):
        if peer != "jax" or len(work.shape) == 1:
            commands[peer] = [[sys.executable, str(HERE / "peers.py"), peer, name, args.device, *precisions]]
    results = {}
    for who, its_commands in commands.items():
        results[who] = run(its_commands, args.device)
        print(name, who, results[who], file=sys.stderr, flush=True)
    return results


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def print_tables(results: dict[str, dict[str, Result]], device: str) -> None:
    columns = [who for who in TITLES if any(who in row for row in results.values())]
    header = ["workload", *(TITLES[who] for who in columns)]
    speeds, starts = [], []
    for name, row in results.items():
        ratio = min(result.best() for who, result in row.items() if who != "dtrain") / row["dtrain"].best()
        speeds.append([name, *(row[who].cell() if who in row else "" for who in columns), f"{ratio:.2f}"])
        cells = {who: f"{r.first_step_seconds:.1f} s, {r.peak_megabytes} MiB" for who, r in row.items()}
        starts.append([name, *(cells.get(who, "") for who in columns)])
    print("Microseconds a step:\n")
    print_table([*header, "times the best peer"], speeds)
    if device == "cuda":
        print("Time to the first step, and peak GPU memory:\n")
        print_table(header, starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(MAIN), help=", ".join(WORKLOADS))
    parser.add_argument("--dtrain", default=str(HERE.parent / "build" / "dtrain"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--peer", dest="peers", action="append", choices=["eager", "compiled", "jax"])
    parser.add_argument("--precision", dest="precisions", action="append", choices=["fp32", "tf32", "bf16"])
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}")
    print_tables({name: measure(name, args) for name in args.workloads}, args.device)


if __name__ == "__main__":
    main()
