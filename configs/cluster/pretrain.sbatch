#!/bin/bash
# Pretrains one model on 2 nodes of 8 GPUs. The job requeues itself until training has finished:
#
#   sbatch pretrain.sbatch --config speech-paper --data.path shards --run_dir runs/paper
#
# The arguments are passed to `cpc fit`. Options before the script's name override the lines below.
#SBATCH --job-name=cpc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=6
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    cpc fit --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"
status=$?

# Status 138 means that the job saved and stopped because its time limit is near. After pre-emption
# or a node failure, SLURM requeues the job by itself.
if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
