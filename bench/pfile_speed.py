"""Times the speech net on pfiles of 257-bin frames, read from the page cache, and prints JSON lines.

    python3 bench/pfile_speed.py bptrain    an epoch of `dtrain bptrain` as a whole process, and its host memory
    python3 bench/pfile_speed.py stream     `dtrain train` with a tenth of the data as its cache, beside resident

The files take 4.2 GB in the temporary folder.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from workloads import LR, MAIN

BINS = 257
SENTENCE_FRAMES = 250
VALID_SENTENCES = 80  # 20,000 frames
Keys = dict[str, object]


def write_pfile(path: Path, sentences: int) -> None:
    """Every sentence has the same random values from 0 to 1."""
    frames, columns = sentences * SENTENCE_FRAMES, 2 + BINS
    header = (
        f"-pfile_header version 0 size 32768\n-num_sentences {sentences}\n-num_frames {frames}\n"
        f"-first_feature_column 2\n-num_features {BINS}\n-first_label_column {columns}\n-num_labels 0\n"
        f"-format dd{'f' * BINS}\n-data size {frames * columns} offset 0 ndim 2 nrow {frames} ncol {columns}\n"
        f"-sent_table_data size {sentences + 1} offset {frames * columns} ndim 1\n-end\n"
    )
    rows = np.random.default_rng(1).random((SENTENCE_FRAMES, columns)).astype(">f4").view(">i4")
    rows[:, 1] = np.arange(SENTENCE_FRAMES)
    with path.open("wb") as file:
        file.write(header.encode().ljust(32768, b"\0"))
        for sentence in range(sentences):
            rows[:, 0] = sentence
            file.write(rows.tobytes())
        file.write((np.arange(sentences + 1) * SENTENCE_FRAMES).astype(">u4").tobytes())


def write_pair(folder: Path, name: str, sentences: int) -> tuple[Path, Path]:
    pair = folder / f"{name}-x.pfile", folder / f"{name}-y.pfile"
    for path in pair:
        write_pfile(path, sentences + VALID_SENTENCES)
    return pair


def run(command: list[str], keys: Keys) -> tuple[float, int]:
    """The process's seconds, and its peak host memory in megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([*command, *(f"{k}={v}" for k, v in keys.items())], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} exited with {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 // 10**6


def bptrain_keys(folder: Path, pair: tuple[Path, Path], sentences: int) -> Keys:
    (folder / "x.norm").write_text(f"vec {BINS}\n" + "0.5\n" * BINS + f"vec {BINS}\n" + "3.46\n" * BINS)
    return {
        "fea_file": pair[0],
        "targ_file": pair[1],
        "norm_file": folder / "x.norm",
        "outwts_file": folder / "out.wts",
        "log_file": folder / "out.log",
        "train_sent_range": f"0-{sentences - 1}",
        "cv_sent_range": f"{sentences}-{sentences + VALID_SENTENCES - 1}",
        "fea_dim": BINS,
        "fea_context": 10,
        "targ_offset": 5,
        "layersizes": f"{11 * BINS},2048,2048,2048,{BINS}",
        "bunchsize": 128,
        "traincache": 102400,
        "lrate": 1,
        "momentum": 0.9,
        "dropoutflag": 1,
        "visible_omit": 0.1,
        "hid_omit": 0.2,
        "precision": "tf32",
    }


def time_bptrain(program: str, device: str, folder: Path, pair: tuple[Path, Path], sentences: int) -> Keys:
    command, tenth = [program, "bptrain", f"device={device}"], sentences // 10
    _, small_megabytes = run(command, bptrain_keys(folder, write_pair(folder, "tenth", tenth), tenth))
    seconds, megabytes = zip(*(run(command, bptrain_keys(folder, pair, sentences)) for _ in range(3)), strict=True)
    return {
        "frames_per_s": round(sentences * SENTENCE_FRAMES / statistics.median(seconds)),
        "seconds": [round(each, 2) for each in seconds],
        "host_megabytes": max(megabytes),
        "host_megabytes_on_a_tenth": small_megabytes,
    }


def time_stream(program: str, device: str, folder: Path, pair: tuple[Path, Path], _sentences: int) -> Keys:
    """Each rate is the median of five epochs."""
    workload = MAIN["speech-1024"]
    keys: Keys = {"net": workload.net, "bunch": workload.bunch, "momentum": workload.momentum, "lr": LR, "loss": "sse"}
    keys |= {"train_x": pair[0], "train_y": pair[1], "context": 11, "precision": "bf16", "epochs": 5}
    data_bytes = sum(path.stat().st_size for path in pair)
    rates, figures = [], dict[str, object]()
    for name, cache in (("resident", 2 * data_bytes), ("streamed", data_bytes // 10)):
        _, megabytes = run([program, "train", f"device={device}"], keys | {"cache": cache, "out": folder / name})
        epochs = map(json.loads, (folder / name / "metrics.jsonl").read_text().splitlines())
        rates.append(statistics.median(epoch["samples_per_s"] for epoch in epochs))
        figures |= {f"{name}_rows_per_s": round(rates[-1]), f"{name}_host_megabytes": megabytes}
    return figures | {"streamed_over_resident": round(rates[1] / rates[0], 3)}


def main() -> None:
    benchmarks = {"bptrain": time_bptrain, "stream": time_stream}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="+", choices=benchmarks)
    parser.add_argument("--dtrain", default=os.environ.get("DTRAIN", "build/dtrain"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=2_000_000)
    arguments = parser.parse_args()
    sentences = arguments.frames // SENTENCE_FRAMES
    with tempfile.TemporaryDirectory() as folder:
        pair = write_pair(Path(folder), "whole", sentences)
        for name in arguments.benchmarks:
            figures = benchmarks[name](arguments.dtrain, arguments.device, Path(folder), pair, sentences)
            print(json.dumps({"benchmark": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
