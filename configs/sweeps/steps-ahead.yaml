# The paper's ablation of how far ahead to predict.
#
# Here: cpc sweep --grid steps-ahead --config speech-fast --data.path shards --out sweeps/steps-ahead
# On W&B agents: edit `command`, then `wandb sweep` this file.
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
