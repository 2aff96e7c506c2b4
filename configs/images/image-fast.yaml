# A small network for 32-pixel images. It trains within fifteen minutes on a laptop.
#
# It gives the best accuracy that we know for that time. Every setting is our own choice.
model:
  encoder:
    class_path: cpc.models.ConvNetEncoder
    init_args:
      channels: [32, 128, 1024]
      kernels: [3, 2, 3]
      patch: 16
      stride: 8
      flip: patch
      zoom: 0.3
      jitter: 0.4
      hue: 0.1
      grey: 0.3
  context:
    class_path: cpc.models.PixelCNNContext
    init_args:
      width: 64
      layers: 1
      directions: 4
  steps: 1 # The grid has three rows, and the middle one overlaps the others, so it is skipped.
  target_dim: 64
  negatives: other_sequences
  learning_rate: 0.002
  weight_decay: 0.05
  warmup_steps: 50
  decay_share: 0.7
data:
  decoder:
    class_path: cpc.data.decoders.ImageCrops
    init_args:
      size: 32
      resize: 32
  batch_size: 64
trainer:
  max_steps: 10000
  gradient_clip_val: 1.0
