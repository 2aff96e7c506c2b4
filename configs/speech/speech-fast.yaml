# A log-mel encoder and an LSTM. It trains within ten minutes on a laptop.
#
# It gives the best accuracy that we know for that time.
model:
  encoder:
    class_path: cpc.models.LogMelEncoder
    init_args:
      dim: 32 # Narrow latents are cheap to score, and give better contexts than wide ones.
      band_mask: 12 # Frequency masking (SpecAugment).
      colouring: 0.3 # Random equalisation.
  context:
    class_path: cpc.models.LSTMContext
    init_args:
      dim: 384
  steps: 8
  negatives: batch
  # Negatives from the same window teach phones. Those from one other window teach speakers.
  pool_size: 2
  learning_rate: 0.004
  weight_decay: 0.2
  warmup_steps: 100
  decay_share: 0.5
data:
  decoder:
    class_path: cpc.data.decoders.AudioWindows
    init_args:
      window: 20480 # 1.28 s at 16 kHz.
  batch_size: 8
trainer:
  max_steps: 7000
  gradient_clip_val: 1.0
