# The paper's ablation of where negatives come from.
#
# Here: cpc sweep --grid negatives --config speech-fast --data.path shards --out sweeps/negatives
# On W&B agents: edit `command`, then `wandb sweep` this file.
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
    value: "null" # The whole batch, as in the paper.
  vary:
    values:
      - model.negatives=batch
      - model.negatives=same_speaker
      - model.negatives=other_sequences
      - model.negatives=same_speaker_other_sequences
      - model.negatives=own_sequence
  seeds:
    values: [0, 1, 2]
