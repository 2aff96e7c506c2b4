# A small recurrent agent for vector and grid observations. It trains in under a minute on a laptop.
#
# That is about 400,000 frames.
model:
  encoder:
    class_path: cpc.models.ObservationEncoder
    init_args:
      dim: 64
      hidden: 128
  context:
    class_path: cpc.models.LSTMContext
    init_args:
      dim: 128
  cpc_weight: 0.1
  steps: 4
  pool_size: 2
  unroll: 16
  trace: 0.95
  optimizer: adam
  learning_rate: 0.001 # Of four rates, this one is best for the agent without CPC.
  decay_share: 0.5
data:
  env: popgym-PositionOnlyCartPoleEasy-v0
  batch_size: 32
trainer:
  max_steps: 800
  gradient_clip_val: 1.0
  log_every_n_steps: 20
  accelerator: cpu # With a network this small, each step would only wait for a GPU.
  precision: 32-true
