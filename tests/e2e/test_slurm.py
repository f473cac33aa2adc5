"""The scripts in launch/, under a real one-node Slurm."""

import pytest

from cluster import one_node_slurm, wait_until
from files import distance, read_metrics
from launcher import PROGRAM, ROOT, environment
from pages import Shell
from workload import FOREVER, an_epoch_ahead, small_problem, wait_for_checkpoint


@pytest.fixture(scope="module")
def slurm():
    with one_node_slurm(environment({"DTRAIN": PROGRAM})) as cluster:
        yield cluster


def write_recipe(folder, epochs):
    keys = small_problem(folder, epochs=epochs, lr=0.002, device="cpu", threads=1, checkpoint_every=20)
    (folder / "small.ini").write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))


def submit(slurm, folder, script, *options):
    """The job's number. The `seed` shows that the script passes its arguments on."""
    sbatch = ["sbatch", "--parsable", "--partition=test", "--account=test", "--output=log", *options]
    return slurm.run(*sbatch, ROOT / "launch" / script, "small.ini", "seed=5", cwd=folder).strip()


def wait_for_state(slurm, job, *states):
    def reached():
        fields = slurm.job(job)
        return fields if fields["JobState"] in (*states, "FAILED") else None

    return wait_until(reached, 60, f"job {job} to be {states}")


TWO_RANKS = ["--nodes=1", "--ntasks-per-node=2"]


@pytest.mark.parametrize(
    ("script", "options", "signal_options"),
    [
        ("one-node.sbatch", TWO_RANKS, []),
        ("mpirun.sbatch", TWO_RANKS, ["--batch"]),
        ("sweep.sbatch", ["--array=1"], []),
    ],
)
def test_a_signalled_job_requeues_itself_and_ends_as_if_unbroken(
    slurm, dtrain, tmp_path, script, options, signal_options
):
    write_recipe(tmp_path, FOREVER)
    job = submit(slurm, tmp_path, script, *options)
    run = wait_until(lambda: next(tmp_path.glob("runs/small*"), None), 60, "the run folder")
    wait_for_checkpoint(run)
    slurm.run("scancel", "--signal=USR1", *signal_options, job)  # as the script's --signal would send it
    assert wait_for_state(slurm, job, "PENDING")["Restarts"] == "1", (tmp_path / "log").read_text()

    write_recipe(tmp_path, an_epoch_ahead(run))
    slurm.release(job)
    assert wait_for_state(slurm, job, "COMPLETED")["ExitCode"] == "0:0", (tmp_path / "log").read_text()
    log = (tmp_path / "log").read_text()
    assert "SIGUSR1" in log and "resum" in log.lower()

    keys = {"lr": 0.01} if script == "sweep.sbatch" else {"ranks": 2}
    dtrain("small.ini", seed=5, out="unbroken", **keys)
    assert distance(run / "model.safetensors", tmp_path / "unbroken" / "model.safetensors") == 0


def test_the_script_for_many_nodes_trains(slurm, tmp_path):
    write_recipe(tmp_path, 2)
    job = submit(slurm, tmp_path, "many-nodes.sbatch", *TWO_RANKS)
    assert wait_for_state(slurm, job, "COMPLETED")["ExitCode"] == "0:0", (tmp_path / "log").read_text()
    assert len(read_metrics(tmp_path / "runs" / "small")) == 2


@pytest.mark.parametrize(
    ("script", "launcher", "per_node", "words"),
    [("mpirun", "mpirun", 4, "-np 8 "), ("sweep", "srun", 1, "--mpi=none ")],
)
def test_scripts_need_no_task_count_and_one_rank_no_pmix(dtrain, tmp_path, script, launcher, per_node, words):
    shell = Shell(dtrain, tmp_path / "job")
    shell.provide(launcher, 'echo "$*"')
    nodes = f"SLURM_JOB_NUM_NODES={2 if per_node > 1 else 1} SLURM_NTASKS_PER_NODE={per_node}"
    job = f"{nodes} SLURM_CPUS_PER_TASK=4 SLURM_ARRAY_TASK_ID=0 bash {ROOT}/launch/{script}.sbatch small.ini"
    assert shell.run(job).stdout.startswith(words)


def test_plain_srun_is_refused_once(slurm, dtrain):
    job = dtrain.spawn([*slurm.host.prefix, "srun", "--ntasks=3", PROGRAM, "doctor"], env=slurm.environment)
    result = job.finish()
    assert result.returncode == 2
    (message,) = result.messages
    assert "srun --mpi=pmix" in message
