# The paper's model and settings: 300,000 steps, meant for 8 GPUs.
#
# Where the paper is silent, the choices are ours: a layer norm over each frame's channels, one
# padding of the waveform (128 frames a window), an input gain, heads that start at zero, and
# every other latent of one GPU's batch as a negative (1,023). Up to 128 training files are held out.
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
      window: 20480
  batch_size: 8
trainer:
  max_steps: 300000
checkpoint_every: 10000 # A GPU takes a minute for these.
