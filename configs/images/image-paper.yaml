# The paper's ImageNet model and settings, meant for 32 GPUs.
#
# Where the paper is silent, the choices are ours: Fixup's initialisation, a temperature, a warm-up
# and clipping to keep it stable; the context's size; passing over the row that overlaps; every
# other patch of one GPU's batch as a negative (783); and 200 passes that end in a decay.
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
