#!/bin/bash
# Runs a sweep on one node or several, and goes on where it was when it is requeued. See docs/slurm.md.
#
#   sbatch [--nodes=4 --gpus-per-node=2] cluster/slurm.sbatch sweep.yaml --out runs/mine
#
#SBATCH --job-name=cachedsum
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

cachedsum run "$@" --address slurm &
driver=$!

# Shortly before the time limit, end tidily and queue again.
trap 'kill "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# When the job is cancelled or preempted, let the driver remove its temporary files.
trap 'kill "$driver"; wait "$driver"; exit' TERM
wait "$driver"
