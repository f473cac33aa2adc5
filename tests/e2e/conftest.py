"""Fixtures of the end-to-end tests.

DTRAIN names the program, DTRAIN_TEST_DATA the folder of reference data, and FASHION that of Fashion-MNIST.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("files", "launcher")

import launcher  # noqa: E402


@functools.cache
def has_gpu():
    """Asks the system and not dtrain, so that a build or a driver that fails to find its GPU fails the tests."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60, check=False).stdout.startswith(b"GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("footprint") and launcher.is_sanitized():
        pytest.skip("would measure the sanitizer")


@pytest.fixture
def dtrain(tmp_path):
    """Runs the program in tmp_path: see launcher.Dtrain."""
    runner = launcher.Dtrain(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def brisk_mpirun(monkeypatch):
    """Spares each job a search for network cards, and the seconds that mpirun waits after a rank has failed."""
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param({"device": "cpu", "threads": 1}, id="cpu"),
        pytest.param({"device": "cuda", "comm": "nccl"}, id="nccl", marks=pytest.mark.gpu),
        pytest.param({"device": "cuda", "comm": "mpi"}, id="cuda-mpi", marks=pytest.mark.gpu),
    ]
)
def flavour(request):
    """The keys for each way of running ranks: `dtrain(..., ranks=3, **flavour)`.

    GPU ranks share one card. MPI stages through pinned memory unless the mpirun first on PATH is CUDA-aware.
    """
    return dict(request.param)


@pytest.fixture(scope="session")
def test_data():
    """The folder that holds bptrain/, mnist/ and speech16k/."""
    if not os.environ.get("DTRAIN_TEST_DATA"):
        pytest.skip("DTRAIN_TEST_DATA is not set")
    folder = launcher.ROOT / os.environ["DTRAIN_TEST_DATA"]
    assert folder.is_dir(), f"DTRAIN_TEST_DATA names {folder}, which is not a folder"
    return folder.resolve()


@pytest.fixture(scope="session")
def fashion():
    folder = Path(os.environ.get("FASHION", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        pytest.skip("needs Fashion-MNIST: install dataset-fashion-mnist, or set FASHION")
    return folder
