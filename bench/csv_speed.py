"""Times the loading of CSV files on one core, from the page cache, and prints a JSON line for each kind of number.

    python3 bench/csv_speed.py [--megabytes 1000]

The time is the whole of `dtrain inspect`, which parses the file and then reads every value.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, COLUMNS = 2000, 50  # of the block that a file repeats
KINDS = {"six digits": "%.6g", "shortest float64": "%r", "numpy.savetxt": "%.18e", "pixels": "%d"}


def write_table(path: Path, form: str, size: int) -> None:
    random = np.random.default_rng(1)
    values = random.integers(256, size=(ROWS, COLUMNS)) if form == "%d" else random.normal(size=(ROWS, COLUMNS))
    block = "".join(",".join(form % value for value in row) + "\n" for row in values.tolist())
    with path.open("w") as file:
        file.write(",".join(f"x{column}" for column in range(COLUMNS)) + "\n")
        for _ in range(size // len(block) + 1):
            file.write(block)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    program = os.environ.get("DTRAIN", "build/dtrain")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for kind, form in KINDS.items():
            write_table(path, form, size)
            megabytes, wall, cpu = path.stat().st_size / 1e6, time.perf_counter(), cpu_seconds()
            subprocess.run([program, "inspect", path], check=True, capture_output=True)
            wall, cpu = time.perf_counter() - wall, cpu_seconds() - cpu
            rates = {"MB/s": round(megabytes / wall), "MB per CPU second": round(megabytes / cpu)}
            print(json.dumps({"numbers": kind, "MB": round(megabytes), **rates}), flush=True)


if __name__ == "__main__":
    main()
