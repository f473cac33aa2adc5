"""Stand-ins for a cluster: hosts and a Slurm in network namespaces of their own, which reach nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


def wait_until(condition, seconds, what, every=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(every)
    return value


def processes_where(matches):
    """The ids of the live processes whose folder in /proc satisfies `matches`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has exited
            if matches(folder):
                found.append(int(folder.name))
    return found


def require_namespaces(*programs):
    missing = [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs root, to make a network namespace")


# Lives until its input closes. Then it ends what is left in its namespace, so no daemon outlives a killed pytest.
HOLD_NAMESPACE = """
hostname "$1" && ip link set lo up && echo ready || exit
read -r
for process in /proc/[0-9]*; do
  [[ $process != /proc/$$ && $process/ns/net -ef /proc/$$/ns/net ]] && kill -KILL "${process#/proc/}"
done
"""


class Host:
    """A name and a network that has only loopback. Leaving the `with` block ends every process in it."""

    def __init__(self, name):
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "bash", "-c", HOLD_NAMESPACE, "bash", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.network = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        assert self.network != os.readlink("/proc/self/ns/net")
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]

    def run(self, *command, **options):
        done = subprocess.run(
            [*self.prefix, *map(str, command)], capture_output=True, text=True, timeout=60, check=False, **options
        )
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def processes(self, name=None):
        return processes_where(
            lambda folder: (
                os.readlink(folder / "ns/net") == self.network and name in (None, (folder / "comm").read_text().strip())
            )
        )

    def end_processes(self):
        """Ends all but the holder, whose life keeps the namespace's number from being reused."""

        def none_left():
            others = set(self.processes()) - {self.holder.pid}
            for pid in others:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not others

        wait_until(none_left, 20, "the host's processes to end")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_processes()
        self.holder.communicate(timeout=20)


SLURM_CONF = """\
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeAddr=127.0.0.1 CPUs=64 Gres=gpu:16
PartitionName=test Nodes=node Default=YES
"""


class Slurm:
    """One node. Its GPUs are empty files: enough for a job that asks for some to be scheduled."""

    def __init__(self, host, folder, environment):
        self.host = host
        self.environment = {**environment, "SLURM_CONF": f"{folder}/slurm.conf", "OMPI_MCA_oob_tcp_if_include": "lo"}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-15] Flags=no_gpu_env\n")
        for number in range(16):
            (folder / f"gpu{number}").touch()
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # getaddrinfo wants one besides 127.0.0.1
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self.run("munged", "--force", f"--socket={folder}/munge.socket", *files)
        self.run("slurmctld")
        self.run("slurmd")
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle", 30, "Slurm's node")

    def run(self, *command, **options):
        return self.host.run(*command, env=self.environment, stdin=subprocess.DEVNULL, **options)

    def job(self, number):
        """What scontrol says of a job, as a dictionary."""
        words = self.run("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def release(self, number):
        """Spares a requeued job its wait of two minutes.

        Slurm tells a job's two lives apart by whole seconds, and would end the new one for the old one's exit.
        """
        wait_until(lambda: not self.host.processes("slurmstepd"), 30, "the job's first life to end")
        self.run("scontrol", "update", f"JobId={number}", "StartTime=now+2")


@contextlib.contextmanager
def one_node_slurm(environment):
    require_namespaces("munged", "slurmctld", "slurmd", "sbatch")
    # Not under pytest's folder: a socket's path may be only about 100 bytes long.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder, Host("node") as host:
        yield Slurm(host, Path(folder), environment)
