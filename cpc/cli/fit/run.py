"""A run of `cpc fit`, from the meeting of its ranks to its last checkpoint."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.cli.fit.settings import SettingsCLI
from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import DivergedError, InputError
from cpc.hardware import has_fast_bf16
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import EarlierStart, RunDirectory
from cpc.runs.files import LAST_CHECKPOINT
from cpc.runs.health import diagnose
from cpc.runs.launch import chosen_accelerator, launched, leave_signals_alone, with_cluster
from cpc.runs.metrics import MetricsFile, read_metrics
from cpc.runs.progress import StepProgressBar
from cpc.runs.results import results_of
from cpc.runs.saving import SafeCheckpointIO, SaveLast
from cpc.runs.signals import StopRequest
from cpc.runs.wandb_log import WandbRunLogger, logging_to_wandb
from cpc.tasks.pretrain import Pretrain
from cpc.tasks.pretrain.callbacks import ExactResume
from cpc.tasks.probe.wandb_rows import retire_results


class FitCLI(SettingsCLI):
    """Builds a run, and trains it in its run directory."""

    def __init__(self, argv: list[str]) -> None:
        self.run: dict[str, Any] = {}  # Known once the ranks have met.
        self._wandb_logger: WandbRunLogger | None = None
        super().__init__(argv, build=True)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        """Build the trainer, adding the logger, callbacks and plugins of the run directory."""
        given = self.config_init.trainer
        run_dir = Path(self.config.run_dir)
        self.directory = RunDirectory(run_dir)
        self.metrics = MetricsFile(run_dir)
        self.stop = StopRequest()
        self.checkpoint_io = SafeCheckpointIO(run_dir)
        saving = SaveLast(
            run_dir,
            self.run,
            self.stop,
            steps=self.config.checkpoint_every,
            minutes=self.config.checkpoint_minutes,
            keep=self.config.keep_checkpoints,
            on_saved=self._after_save,
        )
        callbacks = [*_as_list(given.callbacks), saving]
        if isinstance(self.model, Pretrain):
            callbacks.append(ExactResume())
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if given.enable_progress_bar is not False and not has_bar:
            callbacks.append(StepProgressBar())
        try:
            trainer = super().instantiate_trainer(
                accelerator=chosen_accelerator(given.accelerator),
                callbacks=callbacks,
                default_root_dir=given.default_root_dir or run_dir,
                logger=[self.metrics, *_as_list(given.logger)],
                plugins=[self.checkpoint_io, *with_cluster(_as_list(given.plugins))],
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--trainer: {error}") from error
        leave_signals_alone(trainer)
        return trainer

    def fit(self) -> None:
        """Start the run, resume it, or say that it has finished."""
        trainer = self.trainer
        run_dir = self.directory.path
        with self.stop, launched(trainer), ExitStack() as resources:
            self.datamodule.setup("fit")
            earlier = ranks.from_first(lambda: resources.enter_context(self.directory.claimed()))
            self._describe_run(earlier)
            checkpoint = self.checkpoint_io.resume_from = earlier.checkpoint
            if checkpoint and self._is_finished(checkpoint):
                news = f"{run_dir} already finished, at step {checkpoint.step:,}."
                if checkpoint.step < trainer.max_steps:
                    news += " It stopped early; change its callbacks to train it further."
                rank_zero_info(news)
                ranks.from_first(lambda: self._revisit(checkpoint, resources))
                return
            ranks.from_first(lambda: self._begin(checkpoint, resources))
            try:
                resume_from = checkpoint.path if checkpoint else None
                trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=resume_from)
            except DivergedError as error:
                if trainer.is_global_zero:
                    self.directory.record(self.run, failure=str(error))
                raise
            early = ", where it stopped early" if "stopped_early_at" in self.run else ""
            saved = f"Saved {run_dir / LAST_CHECKPOINT} at step {trainer.global_step:,}"
            rank_zero_info(saved + early)
            ranks.from_first(lambda: self._conclude(self.run, trainer.global_step))

    def _describe_run(self, earlier: EarlierStart) -> None:
        """Settle what the command left open, and refuse a changed run."""
        config = self.config
        strategy = self.trainer.strategy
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
        self.run |= {"config": self.settings(), "world_size": ranks.count()}
        self.run |= self.datamodule.record | {"defaults": self.defaults()}
        self.run["id"] = ranks.from_first(lambda: earlier.run_id_for(self.run))

    def _is_finished(self, checkpoint: Checkpoint) -> bool:
        """A run that stopped early goes on only if its callbacks have changed."""
        assert checkpoint.run is not None
        old = checkpoint.run["config"]["trainer"]["callbacks"]
        new = self.run["config"]["trainer"]["callbacks"]
        has_stopped_early = "stopped_early_at" in checkpoint.run and old == new
        return has_stopped_early or checkpoint.step >= self.trainer.max_steps > 0

    def _begin(self, checkpoint: Checkpoint | None, resources: ExitStack) -> None:
        run_dir = self.directory.path
        if checkpoint:
            rank_zero_info(f"Resuming {run_dir} from step {checkpoint.step:,}")
        self.metrics.rewind(checkpoint.step if checkpoint else 0)
        self.directory.prepare(self.run)
        # The record describes the newest checkpoint, so it takes new settings only with a save.
        self.directory.record(checkpoint.run if checkpoint and checkpoint.run else self.run)
        self._wandb_logger = resources.enter_context(logging_to_wandb(run_dir, self.run))
        if self._wandb_logger:
            retire_results(self._wandb_logger, results_of(run_dir, self.run["id"]))
            self.metrics.on_row = self._wandb_logger.send_row

    def _after_save(self) -> None:
        self.directory.record(self.run)
        if self._wandb_logger:
            self._wandb_logger.send_checkpoints()

    def _revisit(self, checkpoint: Checkpoint, resources: ExitStack) -> None:
        """Undo any unsaved extension of a finished run, and send W&B what it lacks of the run."""
        assert checkpoint.run is not None
        names = ("wandb", "wandb_checkpoints") if self.config.wandb else ()
        config = checkpoint.run["config"] | {name: self.config[name] for name in names}
        run = checkpoint.run | {"config": config}
        self.metrics.rewind(checkpoint.step)
        if self.config.wandb:  # A sweep's agent has made a trial, which would stay empty.
            self._wandb_logger = resources.enter_context(logging_to_wandb(self.directory.path, run))
        self._conclude(run, checkpoint.step)

    def _conclude(self, run: dict[str, Any], step: int) -> None:
        warning = diagnose(read_metrics(self.directory.path), step)
        self.directory.record(run, warning=warning)
        if self._wandb_logger:
            self._wandb_logger.warn(warning)
        if warning:
            rank_zero_info(f"Warning: this run {warning}; train it longer, or at a lower rate.")


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]
