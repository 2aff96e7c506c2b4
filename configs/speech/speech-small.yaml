# The paper's raw-waveform encoder, narrowed to train within ten minutes on a laptop.
model:
  encoder:
    class_path: cpc.models.WaveformEncoder
    init_args:
      channels: [32, 64, 128, 128, 32]
      final_relu: false
  context:
    class_path: cpc.models.LSTMContext
    init_args:
      dim: 256
  steps: 8
  negatives: own_sequence
  learning_rate: 0.002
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
  max_steps: 8000
  gradient_clip_val: 1.0
