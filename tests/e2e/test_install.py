"""The README's two commands and those of docs/install.md, as written, in a copy of the source.

Those that build dtrain afresh run only where DTRAIN_TEST_INSTALL is set.
"""

import os
import re
import shutil

import pytest

from files import read_metrics
from launcher import ROOT
from pages import Shell, blocks

WANTED = os.environ.get("DTRAIN_TEST_INSTALL")
BUILD_SECONDS = 800


@pytest.fixture
def shell(dtrain, tmp_path):
    shell = Shell(dtrain, tmp_path / "source")
    generated = shutil.ignore_patterns(".git", "build", "build-*", "runs", "packages", "__pycache__")
    shutil.copytree(ROOT, shell.folder, ignore=generated, dirs_exist_ok=True)
    return shell


def check_installed(shell, prefix, fashion, runner=""):
    """Trains the installed example on two ranks, with the source and the build gone."""
    shutil.rmtree(shell.folder)
    shell.folder.mkdir()
    example = (prefix / "share/dtrain/examples/fashion-mlp.ini").read_text()
    (shell.folder / "example.ini").write_text(example.replace("/usr/share/datasets/fashion-mnist", str(fashion)))
    shell.run(f"{runner} mpirun -np 2 {prefix}/bin/dtrain example.ini epochs=1 train_range=0-9999")
    assert read_metrics(shell.folder / "runs/example")[-1]["valid_error"] < 0.3
    assert "dtrain bptrain" in shell.run(f"{prefix}/bin/BPtrain --help").stdout
    assert os.listdir(prefix / "share/dtrain/launch")
    for name in ("man/man1/dtrain.1", "bash-completion/completions/dtrain"):
        assert "weight_decay" in (prefix / "share" / name).read_text()


def test_the_last_line_names_the_device_the_error_and_the_report(dtrain, tmp_path, fashion, device):
    recipe = (ROOT / "examples/fashion-mlp.ini").read_text().replace("/usr/share/datasets/fashion-mnist", str(fashion))
    (tmp_path / "short.ini").write_text(recipe)
    keys = {"epochs": 1, "train_range": "0-511", "valid_range": "0-499", "out": "run"}
    last = dtrain("short.ini", device=device, **keys).stderr.splitlines()[-1]
    error = 100 * read_metrics(tmp_path / "run")[-1]["valid_error"]
    assert last.endswith(f"(1 rank), to a validation error of {error:.2f}%; the report is run/report.html")
    assert last.startswith("trained on CPU") == (device == "cpu")
    assert dtrain("short.ini", device="cpu", **keys).stderr.splitlines()[-1] == last  # now that it has finished


@pytest.mark.skipif(not WANTED, reason="DTRAIN_TEST_INSTALL is not set")
def test_quick_start_source_and_packages(shell, fashion):
    shell.run("cmake -S . -B build -DDTRAIN_CUDA=OFF")
    if (ROOT / "build-python").exists():
        (shell.folder / "build-python").symlink_to(ROOT / "build-python")
    # The tests that the README starts must not start this one again, and the system must stay as it is.
    shell.provide("ctest", f'exec {shutil.which("ctest")} "$@" -R "test_net|e2e_layout"')
    shell.provide("sudo", '[[ $1 == apt-get ]] && exec "$@" --simulate')

    tested = shell.run(blocks("README.md")[0].text, BUILD_SECONDS)
    assert read_metrics(shell.folder / "runs/fashion-mlp")[-1]["valid_error"] <= 0.13
    assert re.search(r"trained on CPU.* error of 1?\d\.\d+%.*runs/fashion-mlp/report.html\n", tested.stderr)
    assert "100% tests passed" in tested.stdout and "Skipped" not in tested.stdout

    for block in blocks("docs/install.md"):
        if block.language == "sh" and not block.needs:
            shell.run(block.text)
    assert "openmpi-bin" in shell.run("dpkg --field packages/dtrain_*.deb Depends").stdout
    shell.run("dpkg -x packages/dtrain_*.deb ~/deb && tar -C ~ -xf packages/dtrain-*.tar.gz && mv ~/dtrain-* ~/tarball")
    for prefix in (".local", "deb/usr", "tarball"):
        check_installed(shell, shell.home / prefix, fashion)


@pytest.mark.skipif(WANTED != "conda", reason="DTRAIN_TEST_INSTALL is not conda")
def test_conda(shell, fashion):
    (block,) = [block for block in blocks("docs/install.md") if block.needs == "conda"]
    shell.provide("nvcc", "exit 1")
    shell.run(block.text, BUILD_SECONDS)
    prefix = shell.home / "dtrain-env"
    assert "Open MPI v5" in " ".join(shell.run(f"{prefix}/bin/dtrain --version").stdout.split())
    check_installed(shell, prefix, fashion, f"micromamba run --prefix {prefix}")
