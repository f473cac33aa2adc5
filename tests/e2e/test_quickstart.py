"""What launch/quickstart builds and starts, on hosts whose GPUs and toolkits are made up.

CMake and make are real. The project's own sources compile to an empty object, and mpirun only records its arguments.
test_install.py has the quick start that trains.
"""

import os
import shutil
import subprocess

import pytest

from launcher import ROOT, Dtrain
from pages import Shell

NVCC = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
needs_toolkit = pytest.mark.skipif(not NVCC, reason="needs a CUDA toolkit")

EMPTY_COMPILE = """
[[ " $* " =~ \\ -c\\ [^\\ ]*/source/(src|base|comm|kernels)/ ]] || exec "$@"
[[ $1 != *nvcc ]] || { echo "$*" >>~/nvcc-calls; [[ ! -e ~/broken ]] || exit 1; }
while [[ $1 != -o ]]; do shift; done
cp ~/empty.o "$2"
"""
QUICKSTART = """
export CMAKE_C_COMPILER_LAUNCHER=empty-compile CMAKE_CUDA_COMPILER_LAUNCHER=empty-compile FASHION=$HOME
unset CUDA_VISIBLE_DEVICES CUDAARCHS CUDACXX
"""


class Host(Shell):
    """One checkout, whose build folder every test uses again, as after a change of GPU or of toolkit."""

    def libraries(self):
        return {path.name for path in self.folder.glob("build/*.so")}

    def quickstart(self, gpus, nvcc="", variables=""):
        """The lines that explain a choice. `nvcc` is shell code that runs before the real one."""
        self.provide("nvidia-smi", f"printf '%s\\n' {gpus}")
        self.provide("nvcc", f'{nvcc}\nexec "{NVCC}" "$@"')
        (self.home / "nvcc-calls").write_text("")
        log = self.run(f"{QUICKSTART}{variables} launch/quickstart").stderr
        self.started = (self.home / "started").read_text()
        self.modules = self.libraries() - {"libdtrain.so", "libdtrain-hdf5.so"}  # those for GPUs
        self.compiled = (self.home / "nvcc-calls").read_text()
        return [line for line in log.splitlines() if "because" in line]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    runner = Dtrain(folder)
    host = Host(runner, folder / "source")
    for name in ("base", "bench", "cmake", "comm", "kernels", "launch", "src", "tests"):
        shutil.copytree(ROOT / name, host.folder / name)
    for name in ("CMakeLists.txt", "README.md", "CONTRIBUTING.md", "LICENSE"):
        shutil.copy(ROOT / name, host.folder)
    main = b"__attribute__((weak)) int main(void) { return 0; }"
    subprocess.run(["cc", "-fPIC", "-c", "-xc", "-", "-o", host.home / "empty.o"], input=main, check=True)
    host.provide("empty-compile", EMPTY_COMPILE)
    host.provide("dpkg-query", "echo install ok installed")
    host.provide("mpirun", 'echo "visible=${CUDA_VISIBLE_DEVICES-all} $*" >~/started')
    yield host
    runner.close()


def release(version, *architectures):
    listed = " ".join(f"compute_{number}" for number in architectures)
    return f"""case $1 in
      --version) echo "Cuda compilation tools, release {version}, V{version}.1"; exit ;;
      --list-gpu-arch) printf '%s\\n' {listed}; exit ;;
    esac"""


@pytest.mark.parametrize(
    ("gpus", "nvcc", "cause"),
    [
        ("9.0", "exit 127", "does not run: install CUDA 12.2 or later"),
        ("9.0", release("11.5", 80, 86), "is too old: install CUDA 12.2 or later"),
        ("7.0", release("13.0", 75, 90), "cannot compile for sm_70, and dtrain needs a Turing GPU"),
        ("12.0", release("12.2", 75, 90), "cannot compile for sm_120: install a newer CUDA toolkit"),
    ],
    ids=["broken", "old", "old-gpu", "new-gpu"],
)
def test_an_unusable_toolkit_gives_a_cpu_build_and_one_sentence(host, gpus, nvcc, cause):
    (sentence,) = host.quickstart(gpus, nvcc)
    assert "Training on the CPU" in sentence and cause in sentence
    assert not host.modules and "fashion-mlp.ini" in host.started


@needs_toolkit
def test_a_host_compiler_that_nvcc_rejects_is_named(host):
    host.provide("g++-99", 'exec g++ -U__GNUC__ -D__GNUC__=99 "$@"')
    fresh = "rm -f build/CMakeCache.txt;"
    (sentence,) = host.quickstart("9.0", variables=f"{fresh} CUDAHOSTCXX={host.programs}/g++-99")
    assert "install a g++ that it supports, and name that in CUDAHOSTCXX" in sentence and not host.modules
    assert host.quickstart("9.0", variables=f"CUDAHOSTCXX={shutil.which('g++')}") == []


@needs_toolkit
def test_every_module_is_built_for_the_gpus_with_a_rank_for_each(host):
    assert host.quickstart("8.9 8.9 8.9") == []
    assert "visible=all" in host.started and "-np 3 " in host.started and "precision" not in host.started
    assert "sm_89" in host.compiled and "sm_90" not in host.compiled
    by_quickstart = host.libraries()
    host.run("cmake --build build --target $(cmake --build build --target help | grep -o 'dtrain-[a-z]*$')")
    assert by_quickstart == host.libraries() >= {"libdtrain-cuda.so"}


@needs_toolkit
def test_only_visible_gpus_get_a_rank(host):
    host.quickstart("9.0 9.0 9.0 9.0", variables="CUDA_VISIBLE_DEVICES=3,GPU-0a1b,0,7,1")
    assert "-np 3 " in host.started


@needs_toolkit
def test_several_kinds_of_gpu_train_together_without_one_that_is_too_old(host):
    (sentence,) = host.quickstart("8.0 3.5 7.5")
    assert "2 of 3 GPUs" in sentence and "sm_35" in sentence
    assert "sm_80" in host.compiled and "sm_75" in host.compiled and "sm_90" not in host.compiled
    assert "visible=0,2 " in host.started and "-np 2 " in host.started and "precision=fp32" in host.started


@needs_toolkit
def test_a_folder_lets_go_of_a_toolkit_that_no_longer_serves(host):
    host.quickstart("8.0")
    (sentence,) = host.quickstart("8.0", release("11.5", 80))
    assert "too old" in sentence and not host.modules
    assert host.quickstart("9.0", "exit 127", f"CUDACXX={NVCC}") == []
    assert "libdtrain-cuda.so" in host.modules and host.compiled.startswith(NVCC) and "sm_90a" in host.compiled


@needs_toolkit
def test_modules_that_do_not_compile_leave_the_cpu(host):
    (host.home / "broken").touch()
    (sentence,) = host.quickstart("8.6")
    (host.home / "broken").unlink()
    assert "did not compile" in sentence and not host.modules
    assert ("libdtrain-hdf5.so" in host.libraries()) == (host.folder / "build/CMakeFiles/dtrain-hdf5.dir").exists()
