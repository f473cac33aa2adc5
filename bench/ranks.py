"""Runs dtrain on CPU ranks of one thread each, for the benchmarks of several ranks."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

PROGRAM = os.environ.get("DTRAIN", str(Path(__file__).resolve().parents[1] / "build" / "dtrain"))


def on_slow_link(gigabits: float) -> list[str]:
    """Words that put an mpirun in a network of its own, where its ranks talk TCP over a throttled loopback."""
    link = f"ip link set lo up && tc qdisc add dev lo root tbf rate {gigabits}gbit burst 256kb latency 200ms"
    mpi = [
        "OMPI_MCA_pml=ob1",
        "OMPI_MCA_btl=tcp,self",
        "OMPI_MCA_btl_tcp_if_include=lo",
        "OMPI_MCA_oob_tcp_if_include=lo",
    ]
    root = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    user = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", *user, "--net", "sh", "-c", f'{link} && exec "$@"', "sh", "env", *mpi, *root]


def mpirun(ranks: int, command: list[str], gigabits: float | None = None) -> str:
    """The command's standard output."""
    words = on_slow_link(gigabits) if gigabits else []
    words += ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks), *command]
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
