# Compares InfoNCE, I_alpha at three values of alpha, and NWJ.
#
# To run it on this machine:
#   cpc sweep --grid losses --config speech-fast --data.path shards --out sweeps/losses
# To run it on W&B agents, edit `command` below, and pass this file to `wandb sweep`.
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
