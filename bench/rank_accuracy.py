"""What wire=bf16 and exchange=block cost in test error on 8 CPU ranks. Prints a Markdown table.

python3 bench/rank_accuracy.py MNIST_FOLDER [key=value ...]
"""

import statistics
import sys

from ranks import train

SEEDS = (1, 2, 3)
RECIPE = ["net=dense:64 relu dense:10", "bunch=128", "lr=0.1", "epochs=10"]
MODES = [(1, "exchange=allreduce"), (8, "wire=bf16"), (8, "exchange=block")]


def main(folder: str, extra_keys: list[str]) -> None:
    keys = [*RECIPE, *extra_keys]
    for role, part in (("train", "train"), ("valid", "t10k")):
        keys += [f"{role}_x={folder}/{part}-images-idx3-ubyte.gz", f"{role}_y={folder}/{part}-labels-idx1-ubyte.gz"]
    print("| ranks | mode | last epoch's test error by seed, % | mean |\n| --- | --- | --- | --- |")
    for ranks, mode in MODES:
        errors = [100 * train(ranks, [*keys, mode, f"seed={seed}"])[-1]["valid_error"] for seed in SEEDS]
        each = ", ".join(f"{error:.2f}" for error in errors)
        print(f"| {ranks} | `{mode}` | {each} | {statistics.mean(errors):.2f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    main(sys.argv[1], sys.argv[2:])
