# Varies the number of negatives for each prediction, from 1 to all 1,023 in a batch of 8.
#
# To run it on this machine:
#   cpc sweep --grid num-negatives --config speech-fast --data.path shards --out sweeps/num-negatives
# To run it on W&B agents, edit `command` below, and pass this file to `wandb sweep`.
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
