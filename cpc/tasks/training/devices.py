"""The devices on which a short job runs, such as a probe."""

import os
from dataclasses import dataclass

import pytorch_lightning as pl
from lightning_fabric.plugins.environments.lightning import LightningEnvironment

from cpc.errors import InputError
from cpc.runs.launch import chosen_accelerator, is_srun_task, leave_signals_alone, with_cluster
from cpc.runs.progress import StepProgressBar


@dataclass(frozen=True, kw_only=True)
class Devices:
    """Lightning's options of the same names. With several processes, use it within `launched`."""

    accelerator: str = "auto"
    devices: int | str = 1
    num_nodes: int = 1

    def trainer(self, steps: int = 1) -> pl.Trainer:
        """Build a trainer that takes `steps` steps there, and logs and saves nothing."""
        # A batch script may well probe alone, after its `srun cpc fit`.
        is_started_singly = not is_srun_task() and "TORCHELASTIC_RUN_ID" not in os.environ
        is_alone = is_started_singly and (self.devices, self.num_nodes) == (1, 1)
        try:
            trainer = pl.Trainer(
                accelerator=chosen_accelerator(self.accelerator),
                devices=self.devices,
                num_nodes=self.num_nodes,
                plugins=[LightningEnvironment()] if is_alone else with_cluster([]),
                max_steps=steps,
                logger=False,
                callbacks=[StepProgressBar(transient=True)],
                enable_checkpointing=False,
                enable_model_summary=False,
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--trainer: {error}") from error
        leave_signals_alone(trainer)
        return trainer
