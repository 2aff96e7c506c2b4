#!/bin/bash
# One pretraining run on 2 nodes of 8 GPUs, which requeues itself until it is finished:
#
#   sbatch pretrain.sbatch --config speech-paper --data.path shards --run_dir runs/paper
#
# The arguments go to `cpc fit`. Options before the script's name override the lines below.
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

# 138 is the early signal. After pre-emption or a node's failure, SLURM requeues the job itself.
if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
