"""Starts dtrain, alone or under mpirun, so that no test can hang or leave a process behind."""

import contextlib
import functools
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("DTRAIN", ROOT / "build" / "dtrain")).absolute()
LIBRARY = PROGRAM.with_name("libdtrain.so.0")
TIMEOUT = 120  # seconds; only a hang should reach it, even under a sanitizer on a busy machine

# Gives each rank a host name of its own, so that NCCL lets them share one GPU.
SEPARATE_HOSTS = ["sh", "-c", 'NCCL_SOCKET_IFNAME=lo NCCL_HOSTID=h$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)

    @property
    def messages(self):
        """The lines that report a failure."""
        lines = self.stderr.splitlines()
        return [line for line in lines if line.startswith("dtrain: ") and not line.startswith("dtrain: warning")]


@functools.cache
def is_sanitized():
    return b"__asan_init" in PROGRAM.read_bytes()


def spell(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def command_line(*arguments, ranks=None, wrapper=(), program=PROGRAM, **keys):
    """With `ranks`, under mpirun. `wrapper` starts each rank. A key whose value is None is left out."""
    words = [*map(str, arguments), *(f"{key}={spell(value)}" for key, value in keys.items() if value is not None)]
    mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)] if ranks else []
    separate = SEPARATE_HOSTS if ranks and "comm=nccl" in words else []
    return [*mpirun, *separate, *map(str, wrapper), str(program), *words]


def environment(extra=None):
    """The caller's, without a surrounding Slurm job's variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    return {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # Tests run more ranks and threads than there are cores, so waiting ones must not spin.
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMP_WAIT_POLICY": "passive",
        # A sanitizer's own exit code is 1, which would pass for a run that failed as it should.
        "ASAN_OPTIONS": "exitcode=99",
        "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
        "DTRAIN_LIBRARY": str(LIBRARY),
        **inherited,
        **{name: str(value) for name, value in (extra or {}).items()},
    }


class Job(subprocess.Popen):
    """A command in a session of its own."""

    def __init__(self, command, cwd=None, env=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(
            [str(word) for word in command],
            cwd=cwd,
            env=environment(env),
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
            **{**streams, **options},
        )

    def members(self):
        """The ids of the session's live processes. mpirun gives each rank a process group of its own."""
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _parent, _group, session = path.read_bytes().rpartition(b")")[2].split()[:4]
                if int(session) == self.pid and state != b"Z":
                    found.append(int(path.parent.name))
        return found

    def kill_all(self):
        for member in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, signal.SIGKILL)

    def finish(self, timeout=TIMEOUT):
        try:
            stdout, stderr = self.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            self.kill_all()
            _, stderr = self.communicate(timeout=10)
            raise AssertionError(f"{self.args} ran for more than {timeout} s:\n{stderr}") from None
        return Result(self.returncode, stdout or "", stderr or "")


class Dtrain:
    """`dtrain("eval", model, x=path, ranks=2)` runs in the test's own folder, and checks the exit code."""

    def __init__(self, folder):
        self.folder = folder
        self.jobs = []

    def spawn(self, command, cwd=None, env=None, **options):
        """Starts any command. Whatever is left of it is killed when the test ends."""
        self.jobs.append(Job(command, cwd or self.folder, env, **options))
        return self.jobs[-1]

    def start(self, *arguments, cwd=None, env=None, **keys):
        return self.spawn(command_line(*arguments, **keys), cwd, env)

    def __call__(self, *arguments, expect=0, timeout=TIMEOUT, **keys):
        """`expect=None` takes any exit code."""
        job = self.start(*arguments, **keys)
        result = job.finish(timeout)
        assert expect in (None, result.returncode), f"{job.args} gave {result.returncode}:\n{result.stderr}"
        return result

    def refuses(self, *arguments, **keys):
        """The one message of a command that must exit 2."""
        result = self(*arguments, expect=2, **keys)
        assert len(result.messages) == 1, result.stderr
        return result.messages[0]

    def close(self):
        for job in self.jobs:
            job.kill_all()
            with job:
                pass
