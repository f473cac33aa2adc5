#!/bin/bash
# Trains through mpirun, for a Slurm without PMIx (see srun --mpi=list), and requeues itself until done.
#
#   sbatch [--nodes=N] launch/mpirun.sbatch RECIPE.ini [key=value ...]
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
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

set -u
dtrain=${DTRAIN:-$(command -v dtrain || echo build/dtrain)}

# Slurm 23.02.3 and 23.02.4 leave SLURM_NTASKS unset under --ntasks-per-node.
ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
mpirun -np "$ranks" --bind-to none "$dtrain" "$@" &
launcher=$!

# Slurm signals this script alone, and mpirun passes the signal on to the ranks. It also cuts `wait` short.
trap 'interrupted=1; kill -USR1 "$launcher"' USR1
interrupted=1
while ((interrupted)); do
  interrupted=0
  wait "$launcher"
  status=$?
done

# 75 means stopped with a checkpoint, as on SIGUSR1 near the time limit. The requeued job resumes from it.
if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
