# InfoNCE, I_alpha at three alphas, and NWJ.
#
# Here: cpc sweep --grid losses --config speech-fast --data.path shards --out sweeps/losses
# On W&B agents: edit `command`, then `wandb sweep` this file.
method: grid
metric: {name: probe/phone/cpc, goal: maximize}
command:
  - cpc
  - sweep
  - --config=speech-fast
  - --data.path=shards
  - --out=sweeps/losses
  - --wandb=cpc
  - ${args}
parameters:
  losses:
    values: [infonce, "i_alpha:0.01", "i_alpha:0.5", "i_alpha:0.99", nwj]
  seeds:
    values: [0, 1, 2]
