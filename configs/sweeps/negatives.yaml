# Repeats the paper's ablation of where the negatives come from.
#
# To run it on this machine:
#   cpc sweep --grid negatives --config speech-fast --data.path shards --out sweeps/negatives
# To run it on W&B agents, edit `command` below, and pass this file to `wandb sweep`.
method: grid
metric: {name: probe/phone/cpc, goal: maximize}
command:
  - cpc
  - sweep
  - --config=speech-fast
  - --data.path=shards
  - --out=sweeps/negatives
  - --wandb=cpc
  - ${args}
parameters:
  losses:
    value: infonce
  model.pool_size:
    value: "null" # Negatives come from the whole batch, as in the paper.
  vary:
    values:
      - model.negatives=batch
      - model.negatives=same_speaker
      - model.negatives=other_sequences
      - model.negatives=same_speaker_other_sequences
      - model.negatives=own_sequence
  seeds:
    values: [0, 1, 2]
