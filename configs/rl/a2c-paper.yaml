# The paper's agent: convolutions and an LSTM, an unroll of 100, 30 steps ahead, a billion frames.
#
# The paper tuned the entropy weight, the learning rate and RMSProp's epsilon for each task. The
# values here are our own choices. So are the layer sizes, the batch size, the discount, the weight
# of the CPC loss and its negatives.
model:
  encoder:
    class_path: cpc.models.ObservationEncoder
    init_args:
      channels: [16, 32]
      hidden: 256
      dim: 256
  context:
    class_path: cpc.models.LSTMContext
    init_args:
      dim: 256
  cpc_weight: 0.1
  steps: 30
  negatives: own_sequence
  unroll: 100
  trace: 1.0
  optimizer: rmsprop
  learning_rate: 0.0005
  epsilon: 1.0e-05
  decay_share: 1.0
data:
  env: null # Choose an environment with --data.env.
  batch_size: 32
trainer:
  max_steps: 312500
  gradient_clip_val: 1.0
