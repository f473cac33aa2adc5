"""Scores speech enhancement with wide-band PESQ, STOI and SI-SDR, independently of `dtrain score`.

    speech_quality.py mix CLEAN NOISE OUT     writes OUT/clean and OUT/noisy
    dtrain enhance MODEL OUT/noisy OUT/enhanced
    speech_quality.py score OUT/clean OUT/noisy OUT/enhanced

Sorted clean file i is mixed with sorted noise file i (modulo their number), looped from its start, at 0, 5 and 10 dB
in turn. The recordings are mono at 16 kHz. Needs the packages numpy, soundfile, pesq and pystoi.
"""

import argparse
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from pesq import pesq
from pystoi import stoi

RATE = 16000
DECIBELS = (0, 5, 10)

Samples = NDArray[np.float64]


def read(path: Path) -> Samples:
    samples, rate = soundfile.read(path)
    if rate != RATE or samples.ndim != 1:
        raise SystemExit(f"{path} is not mono at {RATE} Hz")
    return np.asarray(samples, np.float64)


def mix(clean_folder: Path, noise_folder: Path, out: Path) -> None:
    noises = sorted(noise_folder.iterdir())
    for i, path in enumerate(sorted(clean_folder.iterdir())):
        clean = read(path)
        noise = np.resize(read(noises[i % len(noises)]), len(clean))
        noise *= np.sqrt(np.sum(clean**2) / np.sum(noise**2) / 10 ** (DECIBELS[i % len(DECIBELS)] / 10))
        for side, samples in ("clean", clean), ("noisy", clean + noise):
            (out / side).mkdir(parents=True, exist_ok=True)
            soundfile.write(out / side / f"{path.stem}.wav", samples, RATE, "FLOAT")


def measures(clean: Samples, test: Samples) -> tuple[float, float, float]:
    target = clean * (clean @ test) / (clean @ clean)
    si_sdr = 10 * np.log10(np.sum(target**2) / np.sum((test - target) ** 2))
    return pesq(RATE, clean, test, "wb"), stoi(clean, test, RATE), si_sdr


def score(clean_folder: Path, test_folders: list[Path]) -> None:
    print("| | wide-band PESQ | STOI | SI-SDR dB |\n| --- | --- | --- | --- |")
    for folder in test_folders:
        tests = {path.stem: path for path in folder.iterdir()}
        means = np.mean([measures(read(path), read(tests[path.stem])) for path in clean_folder.iterdir()], axis=0)
        print(f"| {folder.name} | {means[0]:.2f} | {means[1]:.3f} | {means[2]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("mix").add_argument("folders", type=Path, nargs=3)
    commands.add_parser("score").add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "mix":
        mix(*arguments.folders)
    else:
        score(arguments.folders[0], arguments.folders[1:])


if __name__ == "__main__":
    main()
