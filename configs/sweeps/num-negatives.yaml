# From one negative for each prediction to all 1,023 of a batch of 8.
#
# Here: cpc sweep --grid num-negatives --config speech-fast --data.path shards --out sweeps/num-negatives
# On W&B agents: edit `command`, then `wandb sweep` this file.
method: grid
metric: {name: probe/phone/cpc, goal: maximize}
command:
  - cpc
  - sweep
  - --config=speech-fast
  - --data.path=shards
  - --out=sweeps/num-negatives
  - --wandb=cpc
  - ${args}
parameters:
  losses:
    value: infonce
  model.pool_size:
    value: "null"
  vary:
    values:
      - model.num_negatives=1
      - model.num_negatives=8
      - model.num_negatives=64
      - model.num_negatives=1023
  seeds:
    values: [0, 1, 2]
