#!/bin/bash
# Trains three losses with three seeds each. Every run gets one GPU, and a phone and a speaker probe:
#
#   sbatch sweep.sbatch SHARDS OUT --config speech-fast
#
# Further arguments are passed to `cpc fit`. Submit it again to finish what is left. For images,
# put TASKS=label before `sbatch`.
#SBATCH --job-name=cpc-sweep
#SBATCH --array=0-8
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=6
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

shards=${1:?give the shards} out=${2:?give a folder for the runs}
shift 2
losses=(infonce i_alpha nwj)
loss=${losses[SLURM_ARRAY_TASK_ID % ${#losses[@]}]}
seed=$((SLURM_ARRAY_TASK_ID / ${#losses[@]}))
run=$out/$loss-seed$seed

# The array's tasks may start hours apart, so a checksum ensures that all read the same recipes.
recipes=$(for argument; do
    if [[ $argument =~ \.ya?ml$ ]]; then cat -- "${argument#--config=}"; fi
done | cksum)
mkdir -p "$out"
note=$out/.sweep-$SLURM_ARRAY_JOB_ID
[ -s "$note" ] || echo "$recipes" >>"$note"
if [ "$(head -n 1 "$note")" != "$recipes" ]; then
    echo "A recipe file has changed since this sweep began; restore it, and submit again." >&2
    exit 1
fi

step() {
    srun --cpus-per-task="$SLURM_CPUS_PER_TASK" cpc "$@"
    status=$?
    if [ "$status" -eq 138 ]; then # The job saved and stopped because its time limit is near.
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    fi
    [ "$status" -eq 0 ] || exit "$status"
}

step fit --data.path "$shards" --run_dir "$run" --model.loss "$loss" --seed_everything "$seed" "$@"
for task in ${TASKS:-speaker phone}; do
    step probe "$run" --data "$shards" --task "$task"
done
