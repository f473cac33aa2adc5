"""A dead, frozen or cut-off rank ends the job in time, and the run resumes."""

import contextlib
import os
import signal
import time

import pytest

from cluster import Host, require_namespaces, wait_until
from files import distance
from launcher import PROGRAM, command_line
from workload import FOREVER, an_epoch_ahead, process_of_rank, small_problem, wait_for_checkpoint

RANK_TIMEOUT = 3
LEEWAY = 10  # seconds that a job may take beyond its timeout


def endless_problem(folder, **keys):
    return small_problem(folder, epochs=FOREVER, checkpoint_every=20, lr=0.002, out="run", **keys)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_frozen_rank_is_named(dtrain, tmp_path, flavour, rank):
    timeout = RANK_TIMEOUT if flavour["device"] == "cpu" else 15  # ranks that share a GPU connect slowly
    job = dtrain.start(ranks=3, rank_timeout=f"{timeout}s", **flavour, **endless_problem(tmp_path))
    wait_for_checkpoint(tmp_path / "run")
    os.kill(process_of_rank(job, rank), signal.SIGSTOP)
    result = job.finish(timeout + LEEWAY)
    assert result.returncode == 1
    (message,) = result.messages
    assert message.startswith(f"dtrain: rank {rank} on ") and "stopped answering" in message
    wait_until(lambda: not job.members(), LEEWAY, "the ranks to end")


def test_a_killed_rank_ends_the_job(dtrain, tmp_path, flavour):
    """mpirun sees this one first, and names the rank itself."""
    job = dtrain.start(ranks=3, **flavour, **endless_problem(tmp_path))
    wait_for_checkpoint(tmp_path / "run")
    os.kill(process_of_rank(job, 1), signal.SIGKILL)
    result = job.finish(LEEWAY)
    assert result.returncode != 0 and "rank 1 " in result.stderr
    wait_until(lambda: not job.members(), LEEWAY, "the ranks to end")


def test_a_job_that_is_suspended_whole_goes_on(dtrain, tmp_path):
    job = dtrain.start(ranks=2, device="cpu", threads=1, rank_timeout="2s", **endless_problem(tmp_path))
    wait_for_checkpoint(tmp_path / "run")
    ranks = [process_of_rank(job, rank) for rank in (0, 1)]
    for number, seconds in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0.5), (signal.SIGUSR1, 0)):
        for pid in ranks:
            os.kill(pid, number)
        time.sleep(seconds)
    assert job.finish().returncode == 75


@pytest.mark.parametrize("epochs", [2, FOREVER], ids=["at-the-end", "while-training"])
def test_a_write_that_hangs_ends_the_job_and_the_run_resumes(dtrain, tmp_path, brisk_mpirun, epochs):
    """A pipe in the model's place is never read."""
    keys = endless_problem(tmp_path, device="cpu", threads=1) | {"checkpoint_every": "0.1s"}
    dtrain(**keys | {"epochs": 1})
    (tmp_path / "run/model.safetensors").unlink()
    os.mkfifo(tmp_path / "run/model.safetensors")
    (message,) = dtrain(ranks=2, rank_timeout="2s", expect=1, timeout=40, **keys | {"epochs": epochs}).messages
    assert message.startswith("dtrain: rank 0 on ") and "stalled while writing a checkpoint" in message

    (tmp_path / "run/model.safetensors").unlink()
    assert "resum" in dtrain(**keys | {"epochs": an_epoch_ahead(tmp_path / "run")}).stderr.lower()


class TwoHosts:
    """Joined by a virtual cable, on addresses set aside for documentation."""

    def __init__(self, near, far, folder):
        self.near, self.far = near, far
        near.run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", far.holder.pid)
        for host, address in ((near, "192.0.2.1/24"), (far, "192.0.2.2/24")):
            host.run("ip", "address", "add", address, "dev", "cable")
            host.run("ip", "link", "set", "cable", "up")
        self.remote_shell = folder / "remote-shell"
        self.remote_shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(far.prefix)} sh -c "$*"\n')
        self.remote_shell.chmod(0o755)

    def command(self, **keys):
        options = ["--host", "192.0.2.1,192.0.2.2", "--mca", "plm_rsh_agent", self.remote_shell]
        options += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--bind-to", "none"]
        return [*self.near.prefix, "mpirun", *options, *command_line(**keys)]

    def ranks(self):
        return [pid for host in (self.near, self.far) for pid in host.processes(PROGRAM.name)]


@pytest.fixture
def hosts(tmp_path):
    require_namespaces()
    with contextlib.ExitStack() as stack:
        yield TwoHosts(stack.enter_context(Host("near")), stack.enter_context(Host("far")), tmp_path)


def test_two_hosts_give_one_ranks_weights_and_survive_a_cut_link(dtrain, tmp_path, hosts):
    keys = endless_problem(tmp_path, device="cpu", threads=1, rank_timeout=f"{RANK_TIMEOUT}s")
    log = tmp_path / "log"
    with log.open("w") as stderr:
        dtrain.spawn(hosts.command(**keys), stderr=stderr)
    wait_for_checkpoint(tmp_path / "run")
    assert len(hosts.ranks()) == 2 and hosts.far.processes(PROGRAM.name)

    hosts.far.run("ip", "link", "set", "cable", "down")
    wait_until(lambda: not hosts.ranks(), RANK_TIMEOUT + LEEWAY, "both ranks to exit")
    assert "dtrain: rank 1 on far stopped answering" in log.read_text()
    for host in (hosts.near, hosts.far):
        host.end_processes()  # mpirun itself hangs while the link is cut

    hosts.far.run("ip", "link", "set", "cable", "up")
    keys["epochs"] = an_epoch_ahead(tmp_path / "run")
    resumed = dtrain.spawn(hosts.command(**keys)).finish()
    assert resumed.returncode == 0 and "resum" in resumed.stderr.lower(), resumed.stderr
    dtrain(**{**keys, "out": "alone"})
    assert distance(tmp_path / "run" / "model.safetensors", tmp_path / "alone" / "model.safetensors") < 1e-5
