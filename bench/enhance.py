#!/usr/bin/env python3
"""Times `dtrain enhance` as a whole process, on noise and a recipe's net that has had a moment's training.

folder: many files of 2 to 4 s, by the wall clock. pipe: one thread's stream, by CPU time, with its peak memory.
"""

import argparse
import resource
import subprocess
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
RATE = 16000
RANDOM = np.random.default_rng(0)


def noise(seconds: float) -> bytes:
    return RANDOM.normal(0, 2000, int(seconds * RATE)).astype("<i2").tobytes()


def write_files(folder: Path, lengths: list[float]) -> None:
    folder.mkdir()
    for i, seconds in enumerate(lengths):
        with wave.open(str(folder / f"{i}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(noise(seconds))


def run(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stderr.splitlines()[-1]


def time_folder(folder: Path, enhance: list[str], files: int) -> None:
    lengths = list(RANDOM.uniform(2, 4, files))
    write_files(folder / "noisy", lengths)
    for trial in range(3):
        started = time.perf_counter()
        said = run(folder, *enhance, "noisy", f"enhanced{trial}")
        seconds = time.perf_counter() - started
        print(f"{seconds:.2f} s with its start, {sum(lengths) / seconds:.0f} times real time ({said})")


def time_pipe(folder: Path, enhance: list[str], minutes: int) -> None:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, minute, peaks = cpu_seconds(), noise(60), []
    with subprocess.Popen([*enhance, "-", "-"], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as job:
        assert job.stdin
        for _ in range(minutes):
            job.stdin.write(minute)
            peaks.append(int(Path(f"/proc/{job.pid}/status").read_text().partition("VmHWM:")[2].split()[0]))
    if job.returncode != 0:
        raise SystemExit("the stream failed")
    speed = 60 * minutes / (cpu_seconds() - before)
    print(f"{speed:.1f} times real time; {peaks[0]} kB after a minute, {peaks[-1]} kB after {minutes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["folder", "pipe"])
    parser.add_argument("keys", nargs="*", metavar="key=value", help="for enhance")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--recipe", type=Path, default=ROOT / "examples/speech-realtime.ini")
    parser.add_argument("--files", type=int, default=800)
    parser.add_argument("--minutes", type=int, default=2)
    options = parser.parse_intermixed_args()
    program = str(options.build.resolve() / "dtrain")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder / "sounds", [1, 1])
        brief = ["clean=sounds", "noise=sounds", "mixtures=1", "epochs=1", "bunch=2", "device=cpu", "out=run"]
        run(folder, program, options.recipe.resolve(), *brief)
        enhance = [program, "enhance", "run/model.safetensors", *options.keys]
        if options.what == "folder":
            time_folder(folder, enhance, options.files)
        else:
            time_pipe(folder, enhance, options.minutes)


if __name__ == "__main__":
    main()
