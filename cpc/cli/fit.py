"""Pretrain with CPC, or train an agent with it. The same command starts a run or resumes it."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import pytorch_lightning as pl
import yaml
from jsonargparse import Namespace
from jsonargparse.typing import restricted_number_type
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.cli.configs import names_environment, recipes_first
from cpc.cli.parser import refuse
from cpc.cli.quiet import plain_lightning
from cpc.data.module import ShardDataModule
from cpc.data.urls import without_secrets
from cpc.errors import DivergedError, InputError, require_positive
from cpc.hardware import has_fast_bf16, keep_freed_memory
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import CONFIG_HEADER, Earlier, RunDirectory
from cpc.runs.files import LAST_CHECKPOINT
from cpc.runs.launch import launched, leave_signals_alone
from cpc.runs.metrics import MetricsFile
from cpc.runs.progress import StepProgressBar
from cpc.runs.saving import SafeCheckpointIO, SaveLast
from cpc.runs.signals import StopRequest
from cpc.runs.wandb_log import mirrored
from cpc.tasks.pretrain import Pretrain

# Trainer options that count epochs or replace what the run directory does, with what to do instead.
UNSUPPORTED = {
    "enable_checkpointing": "set --checkpoint_every",
    "fast_dev_run": "set a small --trainer.max_steps",
    "limit_train_batches": "set --trainer.max_steps",
    "logger": "pass --wandb, or a logger's class",
    "min_epochs": "set --trainer.max_steps",
    "min_steps": "set --trainer.max_steps",
    "overfit_batches": "prepare a small folder of shards",
}


def main(argv: list[str]) -> None:
    keep_freed_memory()
    with plain_lightning():
        FitCLI(argv).fit()


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # jsonargparse is trying the members of a union in turn.
            super().error(message, ex)
        refuse(self, message)

    def instantiate_classes(self, config: Namespace) -> Namespace:
        """LightningCLI still calls this by its name before jsonargparse 5."""
        return self.instantiate(config)


class FitCLI(LightningCLI):
    """LightningCLI with named recipes and a run directory."""

    def __init__(self, argv: list[str]) -> None:
        arguments = recipes_first(argv)
        self._is_agent = names_environment(arguments)
        super().__init__(
            *(_agent_classes() if self._is_agent else (Pretrain, ShardDataModule)),
            args=arguments,
            run=False,
            parser_class=_Parser,
            parser_kwargs={
                "prog": "cpc fit",
                "description": __doc__,
                "allow_abbrev": False,
                "dump_header": [CONFIG_HEADER],
            },
            trainer_defaults={
                "enable_model_summary": False,
                "logger": False,
                "use_distributed_sampler": False,
            },
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str, required=True, help="Where the run is kept.")
        add(
            "--seed_everything",
            type=restricted_number_type("Seed", int, [(">=", 0), ("<", 2**32)]),
            default=0,
            help="Seeds weights, batches and augmentation.",
        )
        add("--checkpoint_every", type=int, default=1000, help="The most steps between two saves.")
        add("--checkpoint_minutes", type=float, default=10.0, help="The most minutes between them.")
        add("--keep_checkpoints", type=int | None, help="How many to keep; by default up to 5.")
        add("--wandb", type=str | None, help="Also log to this W&B project.")
        add("--wandb_checkpoints", type=bool, default=False, help="Send it the kept checkpoints.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self._is_agent:
            parser.link_arguments("data.layout", "model.layout", apply_on="instantiate")

    def before_instantiate_classes(self) -> None:
        config = self.config
        require_positive(
            checkpoint_every=config.checkpoint_every, checkpoint_minutes=config.checkpoint_minutes
        )
        if not 0 <= (config.keep_checkpoints or 0) <= 1000:
            raise InputError("--keep_checkpoints must be from 0 to 1000; change it.")
        if config.wandb_checkpoints and not config.wandb:
            raise InputError("--wandb_checkpoints does nothing alone; add --wandb PROJECT.")
        for name, advice in UNSUPPORTED.items():
            value = config.trainer[name]
            is_plain = isinstance(value, int | float)  # A logger's class is welcome.
            if is_plain and value != self.parser.get_default(f"trainer.{name}"):
                raise InputError(f"--trainer.{name} {value} does not apply here; {advice}.")

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        given, run_dir = self.config_init.trainer, Path(self.config.run_dir)
        self.directory, self.metrics = RunDirectory(run_dir), MetricsFile(run_dir)
        self.stop, self.checkpoint_io = StopRequest(), SafeCheckpointIO(run_dir)
        self.run: dict[str, Any] = {}  # Known once the ranks have met.
        saving = SaveLast(
            run_dir,
            self.run,
            self.stop,
            steps=self.config.checkpoint_every,
            minutes=self.config.checkpoint_minutes,
            keep=self.config.keep_checkpoints,
        )
        callbacks = [*_as_list(given.callbacks), saving]
        has_bar = any(isinstance(each, ProgressBar) for each in callbacks)
        if given.enable_progress_bar is not False and not has_bar:
            callbacks.append(StepProgressBar())
        try:
            trainer = super().instantiate_trainer(
                callbacks=callbacks,
                default_root_dir=given.default_root_dir or run_dir,
                logger=[self.metrics, *_as_list(given.logger)],
                plugins=[self.checkpoint_io, *_as_list(given.plugins)],
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--trainer: {error}") from error
        leave_signals_alone(trainer)
        return trainer

    def fit(self) -> None:
        trainer, run_dir = self.trainer, self.directory.path
        with self.stop, launched(trainer), self.directory, ExitStack() as wandb:
            self.datamodule.setup("fit")
            earlier = ranks.from_first(self.directory.claim)
            config_text = self._describe_run(earlier)
            checkpoint = self.checkpoint_io.resume_from = earlier.checkpoint
            if checkpoint and checkpoint.step >= trainer.max_steps > 0:
                rank_zero_info(f"{run_dir} already finished, at step {checkpoint.step:,}.")
                return
            ranks.from_first(lambda: self._begin(config_text, checkpoint, wandb))
            try:
                resume_from = checkpoint.path if checkpoint else None
                trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=resume_from)
            except DivergedError as error:
                if trainer.is_global_zero:
                    self.directory.record(self.run, failure=str(error))
                raise
            rank_zero_info(f"Saved {run_dir / LAST_CHECKPOINT} at step {trainer.global_step:,}")

    def _describe_run(self, earlier: Earlier) -> str:
        """Settle what the command left open, refuse a changed run, and give config.yaml's text."""
        config, strategy = self.config, self.trainer.strategy
        if config.trainer.precision is None:
            device = strategy.root_device.type
            if earlier.checkpoint and earlier.run:
                use_bf16 = earlier.run["config"]["trainer"]["precision"] == "bf16-mixed"
            else:
                use_bf16 = all(ranks.from_all(has_fast_bf16(device)))
            if use_bf16:
                strategy.precision_plugin = MixedPrecision("bf16-mixed", device)
        config.trainer.precision = self.trainer.precision
        if "path" in config.data:
            config.data.path = without_secrets(str(config.data.path))
        text: str = self.parser.dump(config, skip_unset=False)
        self.run["config"], self.run["world_size"] = yaml.safe_load(text), ranks.count()
        self.run |= self.datamodule.record
        self.run["id"] = ranks.from_first(lambda: earlier.identity(self.run))
        return text

    def _begin(self, config_text: str, checkpoint: Checkpoint | None, wandb: ExitStack) -> None:
        run_dir = self.directory.path
        if checkpoint:
            rank_zero_info(f"Resuming {run_dir} from step {checkpoint.step:,}")
        self.metrics.rewind(checkpoint.step if checkpoint else 0)
        self.directory.begin(self.run, config_text)
        if mirror := wandb.enter_context(mirrored(run_dir, self.run)):
            self.trainer.loggers = [*self.trainer.loggers, mirror]


def _agent_classes() -> tuple[type[pl.LightningModule], type[pl.LightningDataModule]]:
    if find_spec("gymnasium") is None:
        raise InputError('an agent needs Gymnasium; in a clone, run `pip install ".[rl]"`.')
    from cpc.data.environments import Environments
    from cpc.tasks.a2c import A2C

    return A2C, Environments


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]
