#!/bin/bash
# Trains on one node, with a rank for each GPU, and requeues itself until the run is done.
#
#   sbatch launch/one-node.sbatch RECIPE.ini [key=value ...]
#
# Fill in the partition and the account. Options given to sbatch override the lines below.
# Set DTRAIN to the program's path unless it is on PATH or at build/dtrain.

#SBATCH --partition=FILL_IN
#SBATCH --account=FILL_IN
#SBATCH --job-name=dtrain
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

set -u
dtrain=${DTRAIN:-$(command -v dtrain || echo build/dtrain)}

srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" "$dtrain" "$@"
status=$?

# 75 means stopped with a checkpoint, as on SIGUSR1 near the time limit. The requeued job resumes from it.
if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
