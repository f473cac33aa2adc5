"""Two CPU ranks on a throttled link, beside PyTorch DDP and one rank. Prints a Markdown table.

    python3 bench/slow_link.py [--rounds 3] [--gigabits 1] [allreduce] [factors] [sharded] [ddp]

The speech net at a bunch of 128, with one thread a rank. The link is the loopback of a new network namespace, so
both directions share its rate. It needs two idle cores, iproute2, and about two minutes a round.

"Modelled" is projection.py's range, from the same job over shared memory and the bytes that it sends.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from projection import step_bounds
from ranks import PROGRAM, mpirun
from workloads import WORKLOADS

WORKLOAD, RANKS, STEPS = "speech-128", 2, 3


def bench(ranks: int, exchange: str, gigabits: float | None = None) -> dict[str, float]:
    keys = [*WORKLOADS[WORKLOAD].keys(), "device=cpu", "threads=1", f"exchange={exchange}", f"steps={STEPS}"]
    result: dict[str, float] = json.loads(mpirun(ranks, [PROGRAM, "bench", *keys], gigabits))
    return result


def ddp_ms(gigabits: float) -> float:
    bunch, script = WORKLOADS[WORKLOAD].bunch, str(Path(__file__).with_name("ddp.py"))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, script, WORKLOAD, str(2 * STEPS), f"{folder}/meeting", str(bunch // RANKS)]
        return 1e3 * bunch / float(mpirun(RANKS, command, gigabits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["allreduce", "factors", "sharded", "ddp"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gigabits", type=float, default=1)
    options = parser.parse_args()

    times: dict[str, list[float]] = defaultdict(list)
    models: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(options.rounds):
        times["one rank"].append(bench(1, "allreduce")["us_per_step"] / 1e3)
        for case in options.cases:
            if case == "ddp":
                times["PyTorch DDP"].append(ddp_ms(options.gigabits))
                continue
            free = bench(RANKS, case)
            on_wire = RANKS * free["wire_bytes"] * 8 / (options.gigabits * 1e6)
            models[case].append(step_bounds(free["us_per_step"] / 1e3, on_wire))
            times[case].append(bench(RANKS, case, options.gigabits)["us_per_step"] / 1e3)

    print("| | ms a step: median (range) | modelled |\n| --- | --- | --- |")
    for name, ms in times.items():
        modelled = "–".join(f"{statistics.median(bound):.0f}" for bound in zip(*models[name]))
        print(f"| {name} | {statistics.median(ms):.0f} ({min(ms):.0f}–{max(ms):.0f}) | {modelled} |")


if __name__ == "__main__":
    main()
