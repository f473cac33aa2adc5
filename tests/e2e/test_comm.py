"""Joining, agreeing and summing: comm/ through tests/ranks/drill.c, and dtrain doctor."""

import os
import re
import shutil

import pytest

from launcher import PROGRAM, command_line

DRILL = PROGRAM.parent / "drill"


@pytest.fixture
def drill(dtrain):
    if not DRILL.exists():
        pytest.skip("needs the drill program beside dtrain")
    return lambda *arguments, **keys: dtrain(*arguments, program=DRILL, **keys)


@pytest.mark.parametrize("ranks", [None, 3])
def test_host_values_reach_every_rank(drill, ranks):
    drill("host-values", ranks=ranks)


def test_sums_are_in_rank_order_and_rounded_once(drill):
    drill("sums", ranks=3)


def test_a_reduce_scatter_and_an_allgather_make_the_sum(drill):
    drill("shards", ranks=3)


def test_a_sum_proceeds_while_its_rank_does_something_else(drill):
    drill("overlap", "1", ranks=2, timeout=30)


@pytest.mark.parametrize(
    ("scenario", "chosen", "code", "message"),
    [
        ("fail-before-collective", "012", 2, r"dtrain: the drill's fault"),
        ("fail-before-collective", "12", 2, r"dtrain: rank 1 on \S+: the drill's fault"),
        ("fail-before-step", "12", 2, r"dtrain: rank 1 on \S+: the drill's fault"),
        ("fail-while-others-stop", "2", 1, r"dtrain: rank 2 on \S+: the drill's fault"),
        ("hang", "0", 1, r"dtrain: rank 0 on \S+ stalled after step 7, .*rank_timeout\."),
        ("spin-on-gpu", "", 1, r"dtrain: every rank stalled after step 7, .*"),
        ("hang-while-busy", "2", 1, r"dtrain: rank 2 on \S+ stalled while validating, .*"),
    ],
)
def test_a_fault_is_printed_once_and_ends_every_rank_alike(drill, tmp_path, scenario, chosen, code, message):
    # The wrapper hides each rank's code from mpirun, which would otherwise end the others for it.
    record = ["sh", "-c", '"$@"; echo $? >> codes', "sh"]
    unwatched = {"OMPI_MCA_orte_allowed_exit_without_sync": 1, "PRTE_MCA_prte_allowed_exit_without_sync": 1}
    result = drill(scenario, chosen, ranks=3, wrapper=record, env=unwatched, expect=None, timeout=60)
    assert len(result.messages) == 1, result.stderr
    assert re.fullmatch(message, result.messages[0])
    assert (tmp_path / "codes").read_text().split() == [str(code)] * 3


@pytest.mark.parametrize("scenario", ["work-long", "await-worker"])
def test_long_work_is_progress_without_being_announced(drill, scenario):
    drill(scenario, "0", ranks=2)


@pytest.fixture
def with_mock_nccl(drill, dtrain, tmp_path):
    """Runs the drill's `route` on ranks that pose as GPUs. `behaviours` has each rank's MOCK_NCCL."""
    program = shutil.copy(DRILL, tmp_path)
    shutil.copy(DRILL.with_name("libmock-nccl.so"), tmp_path / "libdtrain-nccl.so")

    def run(comm, behaviours, **options):
        script = f'all=({behaviours}); MOCK_NCCL=${{all[OMPI_COMM_WORLD_RANK]}} exec "$@"'
        wrapper = ["bash", "-c", script, "bash"]
        return dtrain("route", "", comm, program=program, ranks=2, wrapper=wrapper, timeout=60, **options)

    return run


def test_auto_takes_nccl_where_it_opens(with_mock_nccl, brisk_mpirun):
    result = with_mock_nccl("auto", "works works")
    assert result.stdout == "mock NCCL\n" and "warning" not in result.stderr


@pytest.mark.parametrize(
    ("behaviours", "reason"),
    [
        ("listen works", "rank 0, the mock could not listen"),
        ("connect connect", "rank 0, the mock could not connect"),
        ("works connect", "rank 1, the mock could not connect"),
        ("connect-hangs connect", "rank 1, the mock could not connect"),
        ("warm-up-hangs warm-up", "rank 1, the mock could not warm-up"),
        ("connect-hangs connect-hangs", "rank 0, NCCL did not connect the ranks within rank_timeout"),
    ],
)
def test_where_nccl_does_not_open_auto_warns_and_all_take_mpi(with_mock_nccl, brisk_mpirun, behaviours, reason):
    result = with_mock_nccl("auto", behaviours, env={"DRILL_IMPATIENT": 1} if "timeout" in reason else {})
    assert result.stdout == "MPI through pinned memory\n"
    (warning,) = re.findall("warning: .*", result.stderr)
    assert reason in warning and "--gpu-bind" not in warning


def test_nccl_that_is_insisted_on_fails_once_and_names_slurms_binding(with_mock_nccl, brisk_mpirun):
    (message,) = with_mock_nccl("nccl", "works connect", env={"SLURM_GPUS_PER_TASK": 1}, expect=1).messages
    assert "on rank 1, the mock could not connect" in message and "--gpu-bind=none" in message


@pytest.mark.parametrize(
    ("comm", "env", "route"),
    [
        ("mpi", {}, "MPI through pinned memory"),
        ("mpi", {"DRILL_CUDA_SUPPORT": 1}, "CUDA-aware MPI"),
        ("mpi_cuda", {"DRILL_CUDA_SUPPORT": 1}, "CUDA-aware MPI"),
        ("mpi_pinned", {"DRILL_CUDA_SUPPORT": 1}, "MPI through pinned memory"),
    ],
)
def test_mpi_gets_device_pointers_only_where_its_support_is_on(drill, brisk_mpirun, comm, env, route):
    assert drill("route", "", comm, ranks=2, env=env).stdout == route + "\n"


def test_device_pointers_are_not_forced_on_an_mpi_that_would_crash(drill, brisk_mpirun):
    (message,) = drill("route", "", "mpi_cuda", ranks=2, expect=2).messages
    assert "OMPI_MCA_opal_cuda_support=1" in message


def test_processes_that_are_not_one_job_are_refused_once(dtrain):
    step = {"SLURM_STEP_NUM_TASKS": 4}
    assert "srun --mpi=pmix" in dtrain.refuses("doctor", env={**step, "SLURM_PROCID": 0})
    assert dtrain("doctor", env={**step, "SLURM_PROCID": 3}, expect=2).stderr == ""


def test_ranks_with_different_builds_are_refused(dtrain, tmp_path):
    other = shutil.copy(PROGRAM, tmp_path / "other")
    with open(other, "ab") as file:
        file.write(b"\0")
    result = dtrain.spawn([*command_line("doctor", ranks=2), ":", "-np", 1, other, "doctor"]).finish()
    assert result.returncode == 2
    (message,) = result.messages
    assert "rank 2" in message and "build" in message


def test_doctor_checks_every_rank_and_the_links(dtrain, flavour):
    report = dtrain("doctor", ranks=2, **flavour).stdout
    assert len(re.findall(r"^rank [01] +right; fp32 ", report, re.M)) == 2
    assert len(re.findall(r"KiB of (fp32|bf16): right", report)) == 4
    assert re.search(
        "allreduce, " + ("NCCL" if flavour.get("comm") == "nccl" else ".*MPI") + ".* device pointers", report
    )


def threads_of(report):
    return [int(count) for count in re.findall(r"CPU, (\d+) thread", report)]


def test_ranks_share_the_cores_that_they_may_use(dtrain):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if threads_of(dtrain("doctor", device="cpu").stdout)[0] < 2:
        pytest.skip("needs two cores")
    both, first = (["taskset", "--cpu-list", ",".join(map(str, some))] for some in (cores, cores[:1]))
    assert threads_of(dtrain("doctor", device="cpu", wrapper=both).stdout) == [2]
    assert threads_of(dtrain("doctor", device="cpu", wrapper=first).stdout) == [1]
    assert threads_of(dtrain("doctor", device="cpu", wrapper=both, ranks=2).stdout) == [1, 1]


def test_without_a_gpu_auto_says_why_once_and_cuda_is_refused(dtrain):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert dtrain("doctor", ranks=2, env=hidden).stderr.count("device=auto takes the CPU: ") == 1
    assert "device=cpu" in dtrain.refuses("doctor", device="cuda", ranks=2, env=hidden)
    assert "comm=mpi" in dtrain.refuses("doctor", comm="nccl", ranks=2, env=hidden)


@pytest.mark.gpu
def test_the_cuda_module_was_built_and_loads(dtrain):
    assert "CUDA" in dtrain("doctor", device="cuda").stdout


@pytest.mark.gpu
def test_ranks_that_share_a_gpu_do_not_get_nccl(dtrain):
    one_gpu = {"CUDA_VISIBLE_DEVICES": 0}
    result = dtrain("doctor", ranks=2, env=one_gpu)
    assert "ranks 0 and 1 share a GPU" in result.stderr and "NCCL" not in result.stdout
    same_host = ["env", "-u", "NCCL_HOSTID"]
    assert "share a GPU" in dtrain.refuses("doctor", comm="nccl", ranks=2, env=one_gpu, wrapper=same_host)


@pytest.mark.gpu
def test_one_rank_without_a_gpu_puts_all_on_the_cpu(dtrain):
    hide = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export CUDA_VISIBLE_DEVICES=; exec "$@"', "sh"]
    result = dtrain("doctor", ranks=2, wrapper=hide)
    assert "rank 1 has no GPU" in result.stderr and len(threads_of(result.stdout)) == 2
