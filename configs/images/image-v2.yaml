# A ResNet-50 with the main changes of CPC v2 (Henaff et al. 2019), meant for 32 GPUs.
#
# Those changes are layer normalisation, prediction in four directions, and separate augmentation of
# each patch. The sizes and the strengths of augmentation are our own choices. CPC v2's elastic and
# learned augmentations are left out.
model:
  encoder:
    class_path: cpc.models.TorchvisionEncoder
    init_args:
      name: resnet50
      patch: 80
      stride: 36
      flip: patch
      zoom: 0.2
      rotate: 10
      jitter: 0.4
      hue: 0.1
      grey: 0.25
      one_channel: 0.8
  context:
    class_path: cpc.models.PixelCNNContext
    init_args:
      width: 256
      layers: 5
      directions: 4
  steps: 3 # The grid has six rows. The nearest two overlap the context, so they are skipped.
  target_dim: 64
  negatives: batch
  learning_rate: 0.0004
  warmup_steps: 1000
  decay_share: 0.2
data:
  decoder:
    class_path: cpc.data.decoders.ImageCrops
    init_args:
      size: 260
      resize: 300
  batch_size: 16
trainer:
  max_steps: 500000
  gradient_clip_val: 1.0
checkpoint_every: 10000
