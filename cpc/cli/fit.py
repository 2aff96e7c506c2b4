"""Pretrain with CPC. The same command starts a run or resumes it."""

import secrets
from pathlib import Path
from typing import Any, NoReturn

import pytorch_lightning as pl
import torch
import yaml
from jsonargparse.typing import restricted_number_type
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities import rank_zero_info
from pytorch_lightning.utilities.exceptions import SIGTERMException

from cpc.cli.configs import recipes_first
from cpc.cli.parser import refuse
from cpc.cli.quiet import quiet_lightning
from cpc.data.module import ShardDataModule
from cpc.errors import InputError, require_positive
from cpc.hardware import has_fast_bf16, keep_freed_memory
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.files import CONFIG, LAST_CHECKPOINT, METRICS, replacing
from cpc.runs.loggers import MetricsFile, wandb_loggers
from cpc.runs.progress import StepProgressBar
from cpc.runs.resume import require_same_run, stored_run
from cpc.runs.saving import SafeCheckpointIO, SaveLast
from cpc.tasks.pretrain import Pretrain

CONFIG_HEADER = "Written by `cpc fit`. Pass this file to --config to repeat the run."
# Trainer options that count epochs or replace what the run directory does, with what to do instead.
UNSUPPORTED = {
    "enable_checkpointing": "set --checkpoint_every",
    "fast_dev_run": "set a small --trainer.max_steps",
    "limit_train_batches": "set --trainer.max_steps",
    "min_epochs": "set --trainer.max_steps",
    "overfit_batches": "prepare a small folder of shards",
}


def main(argv: list[str]) -> None:
    quiet_lightning()
    keep_freed_memory()
    try:
        FitCLI(argv).fit()
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    except SIGTERMException:  # Lightning would exit with 0, as if the run had finished.
        raise SystemExit(143) from None
    except SystemExit as stop:  # Lightning turns Ctrl-C into the status of a failure.
        if isinstance(stop.__context__, KeyboardInterrupt):
            rank_zero_info("Stopped. The same command continues from the last checkpoint.")
            raise stop.__context__ from None
        raise


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # jsonargparse is trying the members of a union in turn.
            super().error(message, ex)
        refuse(self, message)


class FitCLI(LightningCLI):
    """LightningCLI with named recipes and a run directory."""

    def __init__(self, argv: list[str]) -> None:
        super().__init__(
            Pretrain,
            ShardDataModule,
            args=recipes_first(argv),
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
        parser.add_argument("--run_dir", type=str, required=True, help="Where the run is kept.")
        parser.add_argument(
            "--seed_everything",
            type=restricted_number_type("Seed", int, [(">=", 0), ("<", 2**32)]),
            default=0,
            help="Seeds weights, batches and augmentation.",
        )
        parser.add_argument(
            "--checkpoint_every", type=int, default=1000, help="Steps between saves of last.ckpt."
        )
        parser.add_argument("--wandb", type=str | None, help="Also log to this W&B project.")

    def before_instantiate_classes(self) -> None:
        require_positive(checkpoint_every=self.config.checkpoint_every)
        for name, advice in UNSUPPORTED.items():
            if self.config.trainer[name] != self.parser.get_default(f"trainer.{name}"):
                raise InputError(f"--trainer.{name} does not apply to pretraining; {advice}.")
        self.run_dir = Path(self.config.run_dir)
        _require_own_folder(self.run_dir)
        is_resuming = (self.run_dir / LAST_CHECKPOINT).exists()
        self.checkpoint = Checkpoint.read(self.run_dir) if is_resuming else None
        self.earlier = stored_run(self.checkpoint) if self.checkpoint else None
        trainer = self.config.trainer
        if trainer.precision is None and self.earlier:
            trainer.precision = self.earlier["config"]["trainer"]["precision"]
        elif trainer.precision is None:
            trainer.precision = _best_precision(trainer.accelerator)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        given = self.config_init.trainer
        self.config_text = self.parser.dump(self.config, skip_none=False)
        self.run = {
            "config": yaml.safe_load(self.config_text),
            "data_crc32": self.datamodule.shards.manifest.content_crc32,
            "id": self.earlier["id"] if self.earlier else secrets.token_hex(6),
        }
        self.metrics = MetricsFile(self.run_dir)
        callbacks = _as_list(given.callbacks)
        callbacks.append(SaveLast(self.run_dir, every=self.config.checkpoint_every, run=self.run))
        has_bar = any(isinstance(each, ProgressBar) for each in callbacks)
        if given.enable_progress_bar is not False and not has_bar:
            callbacks.append(StepProgressBar())
        try:
            return super().instantiate_trainer(
                callbacks=callbacks,
                default_root_dir=given.default_root_dir or self.run_dir,
                logger=[self.metrics, *_as_list(given.logger)],
                plugins=[SafeCheckpointIO(), *_as_list(given.plugins)],
            )
        except ValueError as error:
            raise InputError(f"--trainer: {error}") from error

    def fit(self) -> None:
        trainer, checkpoint = self.trainer, self.checkpoint
        self.run["world_size"] = trainer.world_size
        if checkpoint:
            require_same_run(checkpoint, self.run)
            if checkpoint.step >= trainer.max_steps > 0:
                rank_zero_info(f"{self.run_dir} already finished, at step {checkpoint.step:,}.")
                return
            rank_zero_info(f"Resuming {self.run_dir} from step {checkpoint.step:,}")
        if trainer.is_global_zero:
            with replacing(self.run_dir / CONFIG) as file:
                file.write(self.config_text.encode())
            self.metrics.rewind(checkpoint.step if checkpoint else 0)
        project = self.config.wandb if trainer.is_global_zero else None
        with wandb_loggers(project, self.run_dir, self.run["id"], self.run["config"]) as loggers:
            trainer.loggers = [*trainer.loggers, *loggers]
            resume_from = checkpoint.path if checkpoint else None
            trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=resume_from)
        rank_zero_info(f"Saved {self.run_dir / LAST_CHECKPOINT} at step {trainer.global_step:,}")


def _require_own_folder(run_dir: Path) -> None:
    config = run_dir / CONFIG
    is_ours = config.exists() and CONFIG_HEADER.encode() in config.read_bytes()
    is_ours |= (run_dir / LAST_CHECKPOINT).exists()
    for path in config, run_dir / METRICS:
        if path.exists() and not is_ours:
            raise InputError(f"{path} is not from `cpc fit`; choose a new --run_dir.")


def _best_precision(accelerator: object) -> str:
    on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    is_known = on_gpu or accelerator in ("auto", "cpu")
    return "bf16-mixed" if is_known and has_fast_bf16("cuda" if on_gpu else "cpu") else "32-true"


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]
