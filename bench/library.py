#!/usr/bin/env python3
"""Times libdtrain against ONNX Runtime's C API on one thread, in alternating rounds of CPU time.

PREFIX holds ONNX Runtime's headers and library: a release, or conda-forge's onnxruntime-cpp.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from workloads import SPEECH

ROOT = Path(__file__).resolve().parent.parent

# The net, its inputs, the rows of a call, and the calls of a round.
CASES = {
    "small": ("dense:64 relu dense:64 relu dense:4", 16, 1, 20000),
    "speech": (SPEECH, 2827, 4096, 1),
}


def run(folder: str, *command: str | int | Path) -> str:
    done = subprocess.run([str(word) for word in command], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    return done.stdout


def make_model(folder: str, program: Path, name: str, net: str, inputs: int) -> None:
    """One step from its starting weights."""
    random = np.random.default_rng(0)
    for file, width in (("x.npy", inputs), ("y.npy", int(net.rpartition(":")[2]))):
        np.save(f"{folder}/{file}", random.normal(size=(4, width)).astype(np.float32))
    keys = ["train_x=x.npy", "train_y=y.npy", "epochs=1", "lr=1e-4", "device=cpu"]
    run(folder, program, "train", f"net={net}", f"out={name}", *keys)
    run(folder, program, "convert", f"{name}/model.safetensors", f"{name}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, metavar="PREFIX")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=CASES)
    options = parser.parse_args()
    build, prefix = options.build.resolve(), options.prefix.resolve()
    headers = [f"-I{path.parent}" for path in (prefix / "include").rglob("onnxruntime_c_api.h")]
    libraries = [word for path in (build, prefix / "lib") for word in (f"-L{path}", f"-Wl,-rpath,{path}")]
    with tempfile.TemporaryDirectory() as folder:
        source = [f"{ROOT}/bench/library.c", f"-I{ROOT}/src/library", *headers]
        run(folder, "cc", "-O2", *source, *libraries, "-ldtrain", "-lonnxruntime", "-o", "timer")
        for name in [options.only] if options.only else CASES:
            net, inputs, rows, calls = CASES[name]
            make_model(folder, build / "dtrain", name, net, inputs)
            files = (f"{name}/model.safetensors", f"{name}.onnx")
            version, *lines = run(folder, "./timer", *files, rows, calls, options.rounds).splitlines()
            times = np.loadtxt(lines, ndmin=2) * 1e6
            (ours, theirs), ratios = np.median(times, axis=0), times[:, 0] / times[:, 1]
            print(
                f"{name}, {rows} rows: libdtrain {ours:.3f} us, ONNX Runtime {version} {theirs:.3f} us, "
                f"ratio {np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})"
            )


if __name__ == "__main__":
    main()
