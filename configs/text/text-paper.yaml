# The paper's sentence model: 2,400 wide, 3 steps ahead, meant for 8 GPUs and BookCorpus.
#
# Where the paper is silent, the choices are ours: 20,000 subwords (prepare with --vocabulary 20000)
# of width 620, a kernel of 3, windows of 8 sentences, every other sentence of one GPU's batch as a
# negative, heads that start at zero, and the length of the run.
model:
  encoder:
    class_path: cpc.models.SentenceEncoder
    init_args:
      vocabulary: 20000
      embedding: 620
      dim: 2400
      kernel: 3
  context:
    class_path: cpc.models.GRUContext
    init_args:
      dim: 2400
  steps: 3
  negatives: batch
  learning_rate: 0.0002
data:
  decoder:
    class_path: cpc.data.decoders.SentenceWindows
    init_args:
      window: 8
      tokens: 64
  batch_size: 64
trainer:
  max_steps: 200000
checkpoint_every: 10000
