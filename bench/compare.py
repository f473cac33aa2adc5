"""Times dtrain's real loop beside PyTorch and JAX, one process at a time, and prints Markdown tables.

python3 bench/compare.py                      the six main workloads on the GPU
python3 bench/compare.py --compile-together   in a fraction of the time, but the peers tune themselves on a shared GPU
python3 bench/compare.py family               24 drawn nets; drawn-25 to drawn-240 are others like them
python3 bench/compare.py --device cpu mlp lenet
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from workloads import FAMILY, MAIN, NAMED, WORKLOADS

HERE = Path(__file__).resolve().parent
TITLES = {
    "dtrain": "dtrain",
    "eager": "PyTorch eager",
    "captured": "PyTorch captured",
    "compiled": "PyTorch compiled",
    "jax": "JAX",
}


@dataclass
class Result:
    times: dict[str, float]  # microseconds a step, by precision
    first_step_seconds: float = 0
    peak_megabytes: int = 0

    def best(self) -> float:
        return min(self.times.values())

    def cell(self) -> str:
        return f"{self.best():.1f} ({min(self.times, key=self.times.__getitem__)})"


def run(commands: list[list[str]], device: str) -> Result:
    """Runs programs that print JSON lines. Start-up and memory are the first precision's, as the driver sees them."""
    watch = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    watcher = subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) if device == "cuda" else None
    lines, used = [], [0]
    try:
        for command in commands:
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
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


def peers_of(name: str, args: argparse.Namespace) -> list[str]:
    """Unless peers are named, only sequences are also captured without compiling."""
    work = WORKLOADS[name]
    usual = ["eager", *["captured"] * bool(work.frames), "compiled", "jax"] if args.device == "cuda" else ["eager"]
    return [peer for peer in args.peers or usual if peer != "jax" or len(work.row_shape()) == 1]


def peer_command(peer: str, name: str, device: str, *words: str) -> list[str]:
    return [sys.executable, str(HERE / "peers.py"), peer, name, device, *words]


# Processes that have compiled and await their turn, by workload and peer: one for each precision.
Waiting = dict[tuple[str, str], list["subprocess.Popen[str]"]]


def compile_together(args: argparse.Namespace, cleanup: ExitStack) -> Waiting:
    def start(name: str, peer: str, precision: str) -> "subprocess.Popen[str]":
        command = peer_command(peer, name, args.device, precision, "--await-turn")
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cleanup.enter_context(child)
        cleanup.callback(child.kill)
        return child

    waiting = {
        (name, peer): [start(name, peer, precision) for precision in args.precisions]
        for name in args.workloads
        for peer in peers_of(name, args)
    }
    for (name, peer), children in waiting.items():
        if not all(child.stdout and child.stdout.readline() for child in children):
            raise SystemExit(f"{TITLES[peer]} failed on {name}")
    return waiting


def take_turns(children: list["subprocess.Popen[str]"]) -> Result:
    lines = []
    for child in children:
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):  # a child that has died is reported below
            os.write(child.stdin.fileno(), b"go\n")
        output = child.stdout.readline()
        if not output:
            raise SystemExit(f"{child.args!r} exited with {child.wait()}")
        lines.append(json.loads(output))
    return Result({line["precision"]: line["us_per_step"] for line in lines})


def measure(name: str, args: argparse.Namespace, waiting: Waiting) -> dict[str, Result]:
    bench = [args.dtrain, "bench", *WORKLOADS[name].keys(), f"device={args.device}"]
    results = {"dtrain": run([[*bench, f"precision={precision}"] for precision in args.precisions], args.device)}
    for peer in peers_of(name, args):
        if waiting:
            results[peer] = take_turns(waiting[name, peer])
        else:
            results[peer] = run([peer_command(peer, name, args.device, *args.precisions)], args.device)
    print(name, results, file=sys.stderr, flush=True)
    return results


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def print_tables(results: dict[str, dict[str, Result]], with_starts: bool) -> None:
    columns = [who for who in TITLES if any(who in row for row in results.values())]
    header = ["workload", *(TITLES[who] for who in columns)]
    speeds, starts, ratios = [], [], {}
    for name, row in results.items():
        ratio = ratios[name] = (
            min(result.best() for who, result in row.items() if who != "dtrain") / row["dtrain"].best()
        )
        speeds.append([name, *(row[who].cell() if who in row else "" for who in columns), f"{ratio:.2f}"])
        cells = {who: f"{r.first_step_seconds:.1f} s, {r.peak_megabytes} MiB" for who, r in row.items()}
        starts.append([name, *(cells.get(who, "") for who in columns)])
    print("Microseconds a step:\n")
    print_table([*header, "times the best peer"], speeds)
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"The geometric mean is {mean:.2f} times the best peer, and the worst row {worst}.\n")
    if with_starts:
        print("Time to the first step, and peak GPU memory:\n")
        print_table(header, starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(MAIN), help=", ".join(NAMED))
    parser.add_argument("--dtrain", default=str(HERE.parent / "build" / "dtrain"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--peer", dest="peers", action="append", choices=["eager", "captured", "compiled", "jax"])
    parser.add_argument("--precision", dest="precisions", action="append", choices=["fp32", "tf32", "bf16"])
    parser.add_argument("--compile-together", action="store_true", help="needs about 2 GB of GPU memory a process")
    args = parser.parse_args()
    names = (name for word in args.workloads for name in (FAMILY if word == "family" else [word]))
    args.workloads, args.peers = list(dict.fromkeys(names)), list(dict.fromkeys(args.peers or []))  # one turn each
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}")
    subprocess.run([args.dtrain, "--version"], stdout=subprocess.DEVNULL, check=True)  # before minutes of compiling
    on_gpu = args.device == "cuda"
    args.precisions = args.precisions or (["bf16", "tf32"] if on_gpu else ["fp32"])
    with ExitStack() as cleanup:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cleanup.enter_context(tempfile.TemporaryDirectory())
        waiting = compile_together(args, cleanup) if args.compile_together else {}
        print_tables({name: measure(name, args, waiting) for name in args.workloads}, on_gpu and not waiting)


if __name__ == "__main__":
    main()
