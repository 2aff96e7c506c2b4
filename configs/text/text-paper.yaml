# The paper's sentence model: 2,400 wide, 3 steps ahead, meant for 8 GPUs and BookCorpus.
#
# The paper does not specify the following, so they are our own choices:
# - There are 20,000 subwords, with embeddings of width 620. Prepare with --vocabulary 20000.
# - The convolution has a kernel of 3, and a window has 8 sentences.
# - The negatives are all other sentences of one GPU's batch.
# - The prediction heads start at zero.
# - The length of the run.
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
