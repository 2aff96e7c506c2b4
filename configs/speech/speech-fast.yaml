# The best accuracy that we know for ten laptop minutes, on a log-mel encoder.
model:
  encoder:
    class_path: cpc.models.LogMelEncoder
    init_args:
      dim: 32 # Narrow targets are cheap to score, and gave better contexts than wide ones.
      band_mask: 12
      colouring: 0.3
  context:
    class_path: cpc.models.LSTMContext
    init_args:
      dim: 384
  steps: 8
  negatives: batch
  pool_size: 2 # A window's own frames teach phones; one other window teaches speakers.
  learning_rate: 0.004
  weight_decay: 0.2
  warmup_steps: 100
  decay_share: 0.5
data:
  decoder:
    class_path: cpc.data.decoders.AudioWindows
    init_args:
      window: 20480
  batch_size: 8
trainer:
  max_steps: 7000
  gradient_clip_val: 1.0
