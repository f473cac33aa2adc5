"""Includes point down the list of folders and form no circle, and each library stays behind its seam."""

import graphlib
import re
from pathlib import PurePosixPath

import pytest

from launcher import ROOT

# From the top down. A file belongs to the longest entry that its path starts with.
ORDER = """
    src/cli/ src/cli/setup/ src/report/ src/config/
    src/train/loop/ src/train/checkpoint/ src/train/monitor/ src/train/
    src/tasks/ src/eval/ src/library/ src/enhance/ src/weights/ src/onnx/
    src/data/mixtures/ src/data/statistics/ src/data/sources/ src/data/loader/ src/data/rows/ src/data/files/
    src/audio/ comm/
    src/model/ src/net/layers/ src/net/
    src/formats/arrays/hdf5/ src/formats/arrays/ src/formats/kaldi/ src/formats/pictures/ src/formats/text/
    src/formats/media/ src/formats/weights/ src/formats/tables/ src/formats/model/ src/formats/ src/formats/encoding/
    kernels/cuda/runtime/ kernels/cuda/fused/ kernels/cuda/hopper/ kernels/cuda/cudnn/
    kernels/cuda/layers/ kernels/cuda/
    kernels/cuda/ops/ kernels/cuda/epilogue/ kernels/cuda/core/ kernels/cpu/ kernels/
    base/
"""
FOLDERS = ORDER.split()

# Headers, and the folders that may include them.
FENCES = {
    r"(mpi|nccl)\b": ("comm/",),
    r"cuda|cublas|curand|cudnn|nvtx|mma\.h|cub/|cooperative_groups": ("comm/", "kernels/cuda/"),
    r"hdf5\.h": ("src/formats/arrays/hdf5/",),
    r"kernels/cuda/": ("kernels/cuda/",),
    r"src/config/": ("src/config/", "src/cli/", "src/report/"),  # a report lists the keys of a run's recipe
}


def includes():
    """(file, delimiter, header) for every include in the product."""
    for top in ("src", "comm", "kernels", "base"):
        for path in sorted((ROOT / top).rglob("*")):
            if path.suffix in (".c", ".h", ".cu", ".cuh"):
                for delimiter, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', path.read_text(), re.M):
                    yield path.relative_to(ROOT).as_posix(), delimiter, header


def own_includes():
    return [(path, header) for path, delimiter, header in includes() if delimiter == '"' and header != "version.h"]


def level(path):
    folders = [folder for folder in FOLDERS if path.startswith(folder)]
    assert folders and ".." not in path, f"{path} is in no known folder, or is not written from the root"
    return FOLDERS.index(max(folders, key=len))


def upward(pairs):
    return [(path, header) for path, header in pairs if level(header) < level(path)]


def find_circle(pairs):
    """The modules of one circle, or none. x.c and x.h are one module, so a circle of files is found too."""
    order = graphlib.TopologicalSorter()
    for pair in pairs:
        user, used = (str(PurePosixPath(path).with_suffix("")) for path in pair)
        if user != used:
            order.add(user, used)
        elif not pair[1].endswith((".h", ".cuh")) or pair[0] == pair[1]:
            return {user}
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_includes_point_down():
    assert {level(path) for path, _ in own_includes()} == set(range(len(FOLDERS)))
    assert upward(own_includes()) == []


def test_includes_form_no_circle():
    assert find_circle(own_includes()) == set()


@pytest.mark.parametrize(
    ("added", "circle"),
    [
        ([("base/a.h", "base/b.h"), ("base/b.h", "base/c.h"), ("base/c.h", "base/a.h")], "abc"),
        ([("base/a.c", "base/b.h"), ("base/b.c", "base/a.h")], "ab"),
        ([("base/a.c", "base/a.h"), ("base/a.h", "base/a.c")], "a"),
    ],
)
def test_a_circle_is_found(added, circle):
    assert find_circle([("base/d.c", "base/a.h"), *added]) == {f"base/{name}" for name in circle}


def test_an_upward_include_is_found():
    added = [("src/model/model.h", "comm/comm.h"), ("kernels/cuda/core/device.cu", "kernels/cuda/plan.cuh")]
    assert upward([("comm/comm.h", "base/error.h"), *added]) == added


def test_libraries_stay_behind_their_seams():
    for pattern, folders in FENCES.items():
        users = {path for path, _, header in includes() if re.match(pattern, header)}
        assert users
        assert [path for path in users if not path.startswith(folders)] == []
