"""Includes point down the list of folders, and only the folders that should see MPI, NCCL and CUDA do."""

import re

from launcher import ROOT

FOLDERS = ["src/cli", "src/report", "src/train", "src/tasks", "src/eval", "src/enhance"]
FOLDERS += ["src/model", "src/net", "src/data", "src/audio", "src/formats"]
FOLDERS += ["src/config", "comm", "kernels", "base"]

# A library's headers, and the folders that may include them.
FENCES = {
    r"(mpi|nccl)\b": ("comm/",),
    r"cuda|cublas|curand|cudnn|nvtx|mma\.h|cub/|cooperative_groups": ("comm/", "kernels/cuda/"),
    r"kernels/cuda/": ("kernels/cuda/",),
}


def includes():
    """(file, delimiter, header) for every include in the product."""
    for top in ("src", "comm", "kernels", "base"):
        for path in sorted((ROOT / top).rglob("*")):
            if path.suffix in (".c", ".h", ".cu", ".cuh"):
                for delimiter, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', path.read_text(), re.M):
                    yield path.relative_to(ROOT).as_posix(), delimiter, header


def level(path):
    levels = [index for index, folder in enumerate(FOLDERS) if path.startswith(folder + "/")]
    assert levels, f"{path} is in no known folder, or is not written from the root"
    return levels[0]


def test_includes_point_down():
    own = [(path, header) for path, delimiter, header in includes() if delimiter == '"' and header != "version.h"]
    assert {level(path) for path, _ in own} == set(range(len(FOLDERS)))
    assert [(path, header) for path, header in own if ".." in header or level(header) < level(path)] == []


def test_libraries_stay_behind_their_seams():
    for pattern, folders in FENCES.items():
        users = {path for path, _, header in includes() if re.match(pattern, header)}
        assert users
        assert [path for path in users if not path.startswith(folders)] == []
