# A sentence encoder for a few million words. It trains in a few minutes on a laptop.
#
# That is too little text to learn that a sentence tends to repeat the words of its neighbours. The
# network is therefore initialised to expect this, and training mostly changes its embeddings.
model:
  encoder:
    class_path: cpc.models.SentenceEncoder
    init_args:
      vocabulary: 8000
      embedding: 256
      dim: 1024 # A width of 2,048 adds one point on the probes, but adds more to random weights.
      kernel: 1 # At this width, kernels of 2 and 3 score worse on the probes.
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
  # Negatives come from other windows of the same book. Sentences of the same window share words
  # with the context, so as negatives they would work against the initialisation.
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
