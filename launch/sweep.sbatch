#!/bin/bash
# Trains one run for each entry of `sweep` below, as a job array with one GPU a run. Each run requeues itself
# until it is done. Give no out=: the runs then go to folders of their own under runs/.
#
#   sbatch launch/sweep.sbatch RECIPE.ini [key=value ...]
#
# Fill in the partition and the account. Options given to sbatch override the lines below.
# Set DTRAIN to the program's path unless it is on PATH or at build/dtrain.

#SBATCH --partition=FILL_IN
#SBATCH --account=FILL_IN
#SBATCH --job-name=dtrain
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

set -u
dtrain=${DTRAIN:-$(command -v dtrain || echo build/dtrain)}

# An entry for each task of --array: keys, separated by spaces, which win over the arguments.
sweep=(
  "lr=0.003 momentum=0.9"
  "lr=0.01 momentum=0.9"
  "lr=0.03 momentum=0.9"
  "lr=0.1 momentum=0.9"
)
entry=${sweep[SLURM_ARRAY_TASK_ID]:?there is no such entry: make --array match the sweep}
read -ra keys <<<"$entry"

# One rank starts no MPI, and so runs on a Slurm without PMIx too.
ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
if ((ranks > 1)); then mpi=pmix; else mpi=none; fi
srun --mpi="$mpi" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" "$dtrain" "$@" "${keys[@]}"
status=$?

# 75 means stopped with a checkpoint. Name the task: the last one's SLURM_JOB_ID stands for the whole array.
if ((status == 75)); then scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; fi
exit "$status"
