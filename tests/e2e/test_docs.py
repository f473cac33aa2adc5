"""Runs every command of the README and the docs that needs no GPU and no cluster, on small stand-in data.

A page's blocks run in order in a folder of their own. test_install.py has those that build dtrain.
"""

import importlib.util
import re
import shutil
import sys
import wave

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from sklearn.datasets import load_wine

from files import read_metrics, write_idx, write_npy, write_pfile
from launcher import PROGRAM, ROOT, is_sanitized
from pages import PAGES, Shell, blocks
from resnets import random_state_dict
from test_layout import FOLDERS

MOST_WORDS = 14_000  # of the hand-written pages, as `wc -w` counts

# The pages show runs of their real length. Here each is cut to an epoch, and an example to a few rows.
SHORTENED = """
case " $* " in
*" --"*) more=() ;;
" bench "*) more=(steps=2) ;;
*fashion-*.ini*|*mnist-*.ini*) more=(epochs=1 train_range=0-255 valid_range=0-255) ;;
*resnet18.ini*) more=(epochs=1 input_shape=3x32x32) ;;
*cifar10-*.ini*) more=(epochs=1 bunch=4) ;;
*first.ini*) more=() ;; # the tutorial runs as it is written
*speech*.ini*clean=*) more=(epochs=1 mixtures=1) ;;
" train "*|*.ini*|*" net="*) more=(epochs=1) ;;
esac
[[ $1 == convert || $1 == bptrain ]] && more=()
exec "%s" "$@" "${more[@]}"
"""


def write_wav(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples * 8000).astype("<i2").tobytes())


def write_stand_ins(folder):
    random = np.random.default_rng(0)
    sentences = [random.normal(size=(120, 129)) for _ in range(16)]
    write_pfile(folder / "noisy.pfile", sentences)
    write_pfile(folder / "clean.pfile", [sentence / 2 for sentence in sentences])
    (folder / "noisy.norm").write_text("vec 129\n" + "0\n" * 129 + "vec 129\n" + "1\n" * 129)
    labels = np.arange(300) % 10
    write_npy(
        folder / "x.npy", (random.normal(size=(300, 20)) + 8 * np.eye(10).repeat(2, 1)[labels]).astype(np.float32)
    )
    write_npy(folder / "y.npy", labels)
    wine = load_wine()
    rows = [[*wine.feature_names, "cultivar"], *zip(*wine.data.T, wine.target_names[wine.target], strict=True)]
    (folder / "wine.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    for part in ("train", "t10k"):
        write_idx(folder / f"{part}-images-idx3-ubyte.gz", random.integers(256, size=(300, 28, 28), dtype=np.uint8))
        write_idx(folder / f"{part}-labels-idx1-ubyte.gz", (np.arange(300) % 10).astype(np.uint8))

    time = np.arange(16000) / 16000
    for index in range(4):
        voice = np.sin(2 * np.pi * (150 + 20 * index) * time) * (1.2 + np.sin(2 * np.pi * 4 * time)) / 2
        hiss = random.normal(0, 0.1, len(time))
        write_wav(folder / f"speech/{index}.wav", voice)
        write_wav(folder / f"noise/{index}.wav", hiss)
    write_wav(folder / "noisy.wav", voice + hiss)


def write_pictures_and_weights(shell):
    """The stand-in for `hf` fetches random weights under ResNet-18's names. test_pretrained.py has the real ones."""
    random = np.random.default_rng(0)
    for name in "cat", "dog", "fox":
        (shell.folder / "pictures" / name).mkdir(parents=True)
        for index in range(2):
            Image.fromarray(random.integers(256, size=(40, 50, 3), dtype=np.uint8)).save(
                shell.folder / f"pictures/{name}/{index}.jpg"
            )
    (shell.folder / "cifar-10-batches-bin").mkdir()
    for name in "data_batch_1", "data_batch_2", "test_batch":
        random.integers(10, size=(2, 3073), dtype=np.uint8).tofile(shell.folder / f"cifar-10-batches-bin/{name}.bin")
    save_file(random_state_dict([2, 2, 2, 2]), shell.home / "model.safetensors")
    shell.provide("hf", 'mkdir -p "$5" && mv "$HOME/$3" "$5"')


def runnable(page):
    found = [block for block in blocks(page) if block.language in ("sh", "python") and not block.needs]
    return {"README.md": found[1:], "docs/install.md": []}.get(page, found)


def check_tutorial(folder):
    """It learns, goes on to more epochs, and two ranks repeat one."""
    first, two = read_metrics(folder / "runs/first"), read_metrics(folder / "runs/two")
    assert [line["epoch"] for line in first] == list(range(1, 9))
    assert two[-1]["train_loss"] == pytest.approx(first[4]["train_loss"], rel=1e-2)
    guesses, truth = (np.loadtxt(folder / name, str, delimiter=",", usecols=-1) for name in ("guesses.csv", "wine.csv"))
    assert guesses[0] == "cultivar" and np.mean(guesses == truth) > 0.9
    rows = [line.split(",") for line in (folder / "labels.csv").read_text().splitlines()[1:]]
    assert len(rows) == 6 and {label for _, label in rows} <= {"cat", "dog", "fox"}


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_commands(dtrain, tmp_path, fashion, page):
    shell = Shell(dtrain, tmp_path / "checkout")
    for name in ("examples", "launch", "bench"):
        shutil.copytree(ROOT / name, shell.folder / name)
    write_stand_ins(shell.folder)
    if any("hf download" in block.text for block in runnable(page)):
        write_pictures_and_weights(shell)
    shell.provide("dtrain", SHORTENED % PROGRAM)
    shell.provide("python3", f'exec "{sys.executable}" "$@"')

    def relocated(text):
        return text.replace("/usr/share/datasets/fashion-mnist", str(fashion))

    for recipe in (shell.folder / "examples").glob("*.ini"):
        recipe.write_text(relocated(recipe.read_text()))
    if page == "README.md":
        shell.run("dtrain examples/fashion-mlp.ini")  # what the quick start leaves
    for block in runnable(page):
        if block.language == "sh":
            shell.run(relocated(block.text))
    if page == "docs/tutorial.md":
        check_tutorial(shell.folder)

    # A page's Python blocks are one program.
    program = "".join(block.text for block in runnable(page) if block.language == "python")
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("the rest needs PyTorch")
    if "load_model" in program and is_sanitized():
        pytest.skip("Python cannot load a library that has a sanitizer")
    shell.run(f"PYTHONPATH=examples python3 - <<'END'\n{relocated(program)}END")


@pytest.mark.parametrize("page", PAGES)
def test_no_command_escapes_and_links_lead_somewhere(page):
    for block in blocks(page):
        assert block.language in ("sh", "python", "text", "ini", "json", "c", "perl"), block.text
        assert block.needs in ("", "gpu", "cluster", "build") or page == "docs/install.md"
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path


def test_the_paths_and_names_that_the_pages_give_exist():
    path = r"(?:src|kernels|comm|base|tests|bench|examples|launch|docs|cmake|\.ci)/[\w./-]*[\w/]"
    text = "".join((ROOT / page).read_text() for page in PAGES)
    paths = set(re.findall(rf"(?<![\w/-])(?:\.\./)?({path})", text)) - {"examples/mnist/"}  # the reader fills that
    assert "kernels/exchange.c" in paths
    assert [name for name in sorted(paths) if not (ROOT / name).exists()] == []

    places = re.findall(rf"`(\w+)`(?: and `(\w+)`)? in\s`({path})`", text)
    named = [(name, place) for *names, place in places for name in names if name and (ROOT / place).is_file()]
    assert named
    assert [(name, place) for name, place in named if name not in (ROOT / place).read_text()] == []


def test_the_layout_table_is_the_order_that_includes_keep():
    table = (ROOT / "docs/architecture.md").read_text().split("## Layout")[1].split("\n## ")[0]
    first_column = "".join(re.findall(r"^\| (.*?) \|", table, re.M))
    listed = re.findall(r"`([\w/]+/)`", first_column)
    owners = [next((top for top in listed if folder.startswith(top)), folder) for folder in FOLDERS]
    assert listed == list(dict.fromkeys(owners))


def test_quoted_code_is_the_source_s():
    """Each piece of the block follows a comment that names its file."""
    (block,) = [block for block in blocks("CONTRIBUTING.md") if block.language == "c"]
    for line in block.text.splitlines():
        if comment := re.match(r"/\* ([\w./]+)", line):
            source = " ".join((ROOT / comment[1]).read_text().split())
        else:
            assert " ".join(line.split()) in source


def test_the_manual_stays_short():
    words = {page: len((ROOT / page).read_text().split()) for page in PAGES if page != "docs/reference.md"}
    assert sum(words.values()) < MOST_WORDS, f"shorten a page, or move detail to a key's help: {words}"
