# Repeats the paper's ablation of how many steps ahead to predict.
#
# To run it on this machine:
#   cpc sweep --grid steps-ahead --config speech-fast --data.path shards --out sweeps/steps-ahead
# To run it on W&B agents, edit `command` below, and pass this file to `wandb sweep`.
method: grid
metric: {name: probe/phone/cpc, goal: maximize}
command:
  - cpc
  - sweep
  - --config=speech-fast
  - --data.path=shards
  - --out=sweeps/steps-ahead
  - --wandb=cpc
  - ${args}
parameters:
  losses:
    value: infonce
  vary:
    values:
      - model.steps=1
      - model.steps=2
      - model.steps=4
      - model.steps=8
      - model.steps=12
      - model.steps=16
  seeds:
    values: [0, 1, 2]
