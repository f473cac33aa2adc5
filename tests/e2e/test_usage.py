"""Bad usage gets one clear message and exit 2, and a recipe gives the same run however it was saved."""

import os

import numpy as np
import pytest

from files import read_safetensors, write_npy
from launcher import PROGRAM, command_line

NET = "dense:4 tanh dense:3"


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    random = np.random.default_rng(0)
    write_npy(folder / "x.npy", random.normal(size=(40, 6)).astype(np.float32))
    write_npy(folder / "y.npy", np.arange(40) % 3)
    return {"train_x": folder / "x.npy", "train_y": folder / "y.npy"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "dtrain --help"),
        (["trian"], "Did you mean train?"),
        (["missing.ini"], "missing.ini"),
        (["train", "lr", "=", "0.1"], "no spaces"),
        (["net=dense:4", "relu"], "in quotes"),
        (["eval"], "Usage: dtrain eval MODEL"),
        (["inspect", "a", "b"], "b is one argument too many"),
        (["eval", "model", "epochs=3"], "epochs is not a key of this command"),
    ],
)
def test_bad_arguments(dtrain, arguments, cause):
    assert cause in dtrain.refuses(*arguments)


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"epohcs": 3}, "Did you mean epochs?"),
        ({"lr": "0,01"}, "decimal comma"),
        ({"net": "dense:4 tahn dense:3"}, "Did you mean tanh?"),
        ({"net": "conv:4,k=3 dense:3"}, "The shapes so far: input 6"),
    ],
)
def test_bad_keys_are_reported_once_and_leave_nothing(dtrain, tmp_path, data, keys, cause, ranks):
    assert cause in dtrain.refuses(ranks=ranks, device="cpu", **{"net": NET, **data, **keys})
    assert not (tmp_path / "runs").exists()


def test_a_recipe_from_windows_gives_the_command_lines_run(dtrain, tmp_path, data):
    dtrain(net=NET, **data, lr=0.25, shuffle=False, bunch=8, epochs=2, device="cpu", out="plain")
    lines = ["# réglages", f'net\t=\t"{NET}"', "train_x = x.npy", "train_y = 'y.npy' # classes", "lr = .25"]
    recipe = data["train_x"].parent / "my run.ini"
    recipe.write_bytes("\r\n".join([*lines, "shuffle = No", "batch = 8", "epochs = 9"]).encode("utf-8-sig"))
    dtrain(recipe, "--epochs=2", device="cpu")
    saved, plain = (read_safetensors(tmp_path / run / "model.safetensors") for run in ("runs/my run", "plain"))
    assert all(np.array_equal(saved[name], plain[name]) for name in plain)

    recipe.write_bytes("\r\n".join(lines).encode("utf-16"))
    assert "save it as UTF-8" in dtrain.refuses(recipe)


def test_the_bptrain_link(dtrain):
    assert "dtrain bptrain key=value" in dtrain("--help", program=PROGRAM.with_name("BPtrain")).stdout


def test_a_result_that_cannot_be_written_is_a_failure(dtrain):
    with open("/dev/full", "w") as full:
        result = dtrain.spawn(command_line("--version"), stdout=full).finish()
    assert result.returncode == 1 and "standard output" in result.stderr


def test_a_cuda_build_runs_without_cudas_libraries(dtrain, tmp_path, data):
    module = PROGRAM.with_name("libdtrain-cuda.so")
    if not module.exists():
        pytest.skip("needs a build with CUDA")

    def cuda_libraries(path):
        names = [line.split()[0] for line in dtrain.spawn(["ldd", path]).finish().stdout.splitlines()]
        return [name for name in names if name.startswith(("libcu", "libnccl", "libnv"))]

    assert cuda_libraries(PROGRAM) == []
    # The loader stops at the first file of a library's name, so an empty one hides the real one.
    for name in [*cuda_libraries(module), "libcuda.so.1"]:
        (tmp_path / name).touch()
    keys = {"net": NET, **data, "env": {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}}
    log = dtrain(ranks=2, **keys).stderr
    assert "takes the CPU" in log and "libcublas" in log
    assert (tmp_path / "runs/run/model.safetensors").exists()
    assert "libcublas" in dtrain.refuses(device="cuda", out="other", **keys)
