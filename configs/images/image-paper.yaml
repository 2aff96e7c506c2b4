# The paper's ImageNet model and settings, meant for 32 GPUs.
#
# The paper does not specify the following, so they are our own choices:
# - Fixup initialisation, a temperature, a warm-up and gradient clipping keep training stable.
# - The size of the context network.
# - The nearest row overlaps the context, so it is skipped.
# - The negatives are all 783 other patches of one GPU's batch.
# - Training makes 200 passes over the data, and the learning rate decays at the end.
model:
  encoder:
    class_path: cpc.models.ResNetV2Encoder
    init_args:
      blocks: [3, 4, 23]
      patch: 64
      stride: 32
      greyscale: true
      flip: image
      trim: 4
  context:
    class_path: cpc.models.PixelCNNContext
    init_args:
      width: 512
      layers: 5
  steps: 5
  temperature: 8
  negatives: batch
  learning_rate: 0.0002
  warmup_steps: 1000
  decay_share: 0.2
data:
  decoder:
    class_path: cpc.data.decoders.ImageCrops
    init_args:
      size: 256
      resize: 300
  batch_size: 16
trainer:
  max_steps: 500000
  gradient_clip_val: 1.0
checkpoint_every: 10000
