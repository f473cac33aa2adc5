"""Projects the speech net's speed-up on 8 and 64 H100s. Prints a Markdown table.

    python3 bench/projection.py            from the times in free_wire.json
    python3 bench/projection.py --measure  takes those times first, on a GPU; build the target one_of_many

A rank's step is measured on one GPU with collectives that cost nothing. The time on the wire comes from NCCL's
published figures. slow_link.py checks the way in which the two are combined.
"""

import argparse
import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ranks import PROGRAM
from workloads import WORKLOADS

TIMES = Path(__file__).with_name("free_wire.json")
ROWS, RANKS, NODE = (128, 1024, 8192), (8, 64), 8
COLUMNS = [("allreduce", "fp32"), ("allreduce", "bf16"), ("factors", "fp32"), ("sharded", "bf16")]

# Microseconds among 8 H100s with NVLink, by the MiB of the whole buffer (NVIDIA's aiconfigurator-core 0.12.0).
NCCL_MIB = np.array([0.5, 4, 32, 64])
NCCL_US = {"allreduce": [20, 51, 200, 325], "allgather": [15, 33, 126, 208]}
# Between nodes each GPU has a 400 Gb/s InfiniBand link (https://github.com/NVIDIA/nccl-tests/issues/290).
INFINIBAND_BYTES_A_US = 46e3

# What kernels/exchange.c makes of this net. A reduce-scatter counts as an allgather, which is a little slower.
COLLECTIVES = {"allreduce": ("allreduce", 3), "factors": ("allgather", 8), "sharded": ("allgather", 7)}
SYNC_EVERY = 50


@dataclass(frozen=True)
class Step:
    rows: int  # a rank's
    ranks: int
    exchange: str
    wire: str
    us_per_step: float
    wire_bytes: int


def step_bounds(free: float, on_wire: float) -> tuple[float, float]:
    """A step's time if computing and sending overlap wholly, and if not at all."""
    return max(free, on_wire), free + on_wire


def wire_us(exchange: str, wire_bytes: float, ranks: int) -> float:
    """The bytes go as equal collectives. Between nodes, a GPU's link carries an eighth of what a rank sends."""
    kind, count = COLLECTIVES[exchange]
    sent = NCCL_MIB * 2**20 * (NODE - 1) / NODE * (2 if kind == "allreduce" else 1)
    each = wire_bytes / count
    within = count * np.interp(each, sent, NCCL_US[kind]) * max(1, each / sent[-1])
    return float(within) + (wire_bytes / NODE / INFINIBAND_BYTES_A_US if ranks > NODE else 0)


def measure(rows: int, ranks: int, exchange: str, wire: str) -> Step:
    work = WORKLOADS["speech-128"]
    words = [Path(PROGRAM).with_name("one_of_many"), work.net, work.shape[0], rows, ranks, exchange, "bf16", wire]
    result = json.loads(subprocess.check_output([str(word) for word in words]))
    return Step(rows, ranks, exchange, wire, result["us_per_step"], result["wire_bytes"])


def print_table(measured: list[Step]) -> None:
    steps = {(step.rows, step.ranks, step.exchange, step.wire): step for step in measured}
    names = [f"`{exchange}`" + (", `wire=bf16`" if wire == "bf16" else "") for exchange, wire in COLUMNS]
    print("| GPUs | rows a GPU |", " | ".join(names), "| `block` |")
    print("| --- " * (len(COLUMNS) + 3) + "|")
    for ranks in RANKS:
        for rows in ROWS:
            alone, cells = steps[rows, 1, "allreduce", "fp32"].us_per_step, []
            for exchange, wire in COLUMNS:
                step, summed = steps[rows, ranks, exchange, wire], steps[rows, ranks, "allreduce", wire]
                has_fallen_back = exchange == "factors" and step.wire_bytes == summed.wire_bytes
                on_wire = wire_us("allreduce" if has_fallen_back else exchange, step.wire_bytes, ranks)
                fastest, slowest = step_bounds(step.us_per_step, on_wire)
                cells.append(f"{ranks * alone / slowest:.1f}–{ranks * alone / fastest:.1f}")
            average = wire_us(
                "allreduce", 2 * steps[rows, ranks, "allreduce", "fp32"].wire_bytes, ranks
            )  # with momentum
            print(
                f"| {ranks} | {rows} |", " | ".join(cells), f"| {ranks * alone / (alone + average / SYNC_EVERY):.1f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", action="store_true")
    if parser.parse_args().measure:
        cases = [(1, *COLUMNS[0]), *((ranks, *column) for ranks in RANKS for column in COLUMNS)]
        lines = [json.dumps(asdict(measure(rows, *case))) for rows in ROWS for case in cases]
        TIMES.write_text("[" + ",\n ".join(lines) + "]\n")
    print_table([Step(**fields) for fields in json.loads(TIMES.read_text())])


if __name__ == "__main__":
    main()
