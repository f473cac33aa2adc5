"""Runs dtrain on CPU ranks of one thread each, for scaling.py and rank_accuracy.py."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

PROGRAM = os.environ.get("DTRAIN", str(Path(__file__).resolve().parents[1] / "build" / "dtrain"))


def mpirun(ranks: int, command: list[str]) -> str:
    """The command's standard output."""
    words = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks), *command]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def train(ranks: int, keys: list[str]) -> list[dict[str, float]]:
    """Each epoch's line of metrics.jsonl."""
    with tempfile.TemporaryDirectory() as run:
        mpirun(ranks, [PROGRAM, "device=cpu", "threads=1", *keys, f"out={run}"])
        return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
