# The paper's speech model and settings: 300,000 steps, meant for 8 GPUs.
#
# The paper does not specify the following, so they are our own choices:
# - Layer normalisation is applied over the channels of each frame.
# - The waveform is padded once, which gives 128 frames for each window.
# - The input is multiplied by a gain.
# - The prediction heads start at zero.
# - The negatives are all 1,023 other latents of one GPU's batch.
# - Up to 128 training files are used for validation instead.
model:
  encoder:
    class_path: cpc.models.WaveformEncoder
    init_args:
      channels: [512, 512, 512, 512, 512]
      kernels: [10, 8, 4, 4, 4]
      strides: [5, 4, 2, 2, 2]
  context:
    class_path: cpc.models.GRUContext
    init_args:
      dim: 256
  steps: 12
  negatives: batch
  learning_rate: 0.0002
data:
  decoder:
    class_path: cpc.data.decoders.AudioWindows
    init_args:
      window: 20480 # 1.28 s at 16 kHz.
  batch_size: 8
trainer:
  max_steps: 300000
checkpoint_every: 10000 # A GPU takes about a minute for this many steps.
