# A sentence encoder for a few million words and a few laptop minutes.
#
# So few words cannot teach a network that sentences repeat their neighbours' words. So it starts
# out expecting that, and learns mostly its embeddings.
model:
  encoder:
    class_path: cpc.models.SentenceEncoder
    init_args:
      vocabulary: 8000
      embedding: 256
      dim: 1024 # At 2,048 the tuning probes gained a point, and random weights more.
      kernel: 1 # At this width, kernels of 2 and 3 did worse on the tuning probes.
      normalise: true
      embedding_rate: 1000
      dropout: 0.3
  context:
    class_path: cpc.models.GRUContext
    init_args:
      dim: 1024
      averaging: true
  steps: 3
  identity: 1.0
  temperature: 16
  # Other windows of the same book. A window's own sentences would punish that expectation.
  negatives: same_speaker_other_sequences
  learning_rate: 3.0e-05
  warmup_steps: 30
  decay_share: 0.5
data:
  decoder:
    class_path: cpc.data.decoders.SentenceWindows
    init_args:
      window: 4
      tokens: 64
  batch_size: 64
trainer:
  max_steps: 800
  gradient_clip_val: 1.0
