"""What `cpc fit --help` prints: the options that most runs use. It needs no torch."""

SHORT_HELP = """\
usage: cpc fit --config RECIPE --data.path SHARDS --run_dir RUN [options]

Pretrain with CPC, or train an agent with it. The same command resumes a run.

examples:
  cpc fit --config speech-fast --data.path shards --run_dir runs/a
  cpc fit --config speech-fast --data.path shards --run_dir runs/b --model.loss nwj
  cpc fit --config speech-paper --data.path shards --run_dir runs/c --trainer.devices 8
  cpc fit --config image-fast --data.path shards --run_dir runs/d \\
      --optimizer SGD --optimizer.lr 0.1 --optimizer.momentum 0.9
  cpc fit --config a2c-fast --data.env CartPole-v1 --run_dir runs/e

what to train (the recipe sets the defaults):
  --config RECIPE             a name from `cpc recipes`, or a YAML file; may be repeated
  --data.path SHARDS          a folder from `cpc prepare`, or WebDataset shards to stream
  --run_dir RUN               where the checkpoints, metrics and settings go
  --model.encoder CLASS       the encoder, such as cpc.models.WaveformEncoder
  --model.context CLASS       the context network; set its width with --model.context.dim

the loss:
  --model.loss NAME           infonce, i_alpha or nwj
  --model.alpha A             for i_alpha, from 0 (like NWJ) to 1 (like InfoNCE)
  --model.steps K             how many positions ahead to predict
  --model.negatives SOURCE    such as batch, other_sequences or same_speaker

optimisation:
  --trainer.max_steps N       the length of the run; a larger one extends a finished run
  --data.batch_size N         windows or images a step, in each process
  --model.learning_rate RATE  AdamW's peak learning rate
  --optimizer CLASS           another optimiser, with its own options, as in --optimizer.lr
  --lr_scheduler CLASS        another schedule; it advances at every step
  --seed_everything N         seeds the weights, the batches and the augmentation

hardware and logging:
  --trainer.devices N         GPUs on each node (default: all)
  --trainer.num_nodes N       nodes in the job
  --trainer.precision NAME    bf16-mixed or 32-true (default: the faster)
  --checkpoint_every N        the most steps between two saves
  --wandb PROJECT             also log to Weights & Biases

more:
  --print_config              show the settings of a command, and do not train
  --help_all                  list every option; with --config a2c-fast, those of an agent
  --model.encoder.help CLASS  list the options of an encoder"""
