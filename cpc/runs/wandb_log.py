"""Logs a run directory to Weights & Biases (W&B).

The files in the directory are the source of truth. However often a job is stopped and resumed, it
logs to one W&B run, and each step arrives there once.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cpc.contrast import LOSSES
from cpc.runs.files import kept_checkpoints
from cpc.runs.metrics import read_metrics
from cpc.runs.wandb_ledger import Ledger, Sent
from cpc.runs.wandb_session import AXIS, Session, opened


def loss_name(config: dict[str, Any]) -> str:
    """Return the name of the loss in a run's settings, with its alpha if it has one."""
    loss = config["model"]["loss"]
    alpha = config["model"]["alpha"]
    if alpha is None and loss in LOSSES:
        alpha = LOSSES[loss].default_alpha
    return str(loss) if alpha is None else f"{loss} {alpha:g}"


class WandbRunLogger:
    """Logs the metrics, checkpoints and probe results of a run directory to its W&B run.

    It skips whatever an earlier start of the run has sent. On creation, it sends the rows of
    metrics.csv and the checkpoints that W&B lacks. A failure of W&B never raises an error.

    Args:
        session: The open W&B run.
        run_dir: The run directory.
        run: The run's record, which holds its `config`.
    """

    def __init__(self, session: Session, run_dir: Path, run: dict[str, Any]) -> None:
        self._session = session
        self._run_dir = run_dir
        self._run = run
        self._sent = Sent()
        # The id comes from W&B, because a sweep's agent overrides the id that was asked for.
        self._ledger = Ledger(run_dir / "wandb", session.run.id, Path(session.run.dir).parent.name)
        rows = read_metrics(run_dir)
        with session.attempt():
            session.run.define_metric("*", step_metric=AXIS)
            self._recall_what_was_sent(logged_step=int(rows[-1]["step"]) if rows else 0)
        for row in rows:
            self.send_row(row)
        self.send_checkpoints()

    def send_row(self, row: dict[str, float]) -> None:
        """Send a row of metrics.csv, unless an earlier start has sent its step."""
        step = int(row["step"])
        if step > self._sent.step:
            self._session.log(row | {"step": step}, step)
            self._write_to_ledger(step=step)

    def send_checkpoints(self) -> None:
        """Upload the kept checkpoints that W&B lacks, if the run has `wandb_checkpoints` set."""
        if not self._run["config"]["wandb_checkpoints"]:
            return
        wandb_run = self._session.run
        for path in kept_checkpoints(self._run_dir):
            if self.has_sent(path.name):
                continue
            step = int(path.stem.removeprefix("step-"))
            with self._session.attempt():
                wandb_run.log_artifact(
                    path, name=f"checkpoint-{wandb_run.id}", type="model", aliases=[f"step-{step}"]
                )
            self._mark_as_sent(path.name)

    def has_sent(self, name: str) -> bool:
        """Return whether this start, or an earlier one, has sent the row or checkpoint `name`."""
        return name in self._sent.names

    def send_named_row(self, name: str, row: dict[str, Any], step: int) -> None:
        """Send a row that is not in metrics.csv, and remember it as `name` for `has_sent`."""
        self._session.log(row, step)
        self._mark_as_sent(name)

    def clear_summary(self, keys: Iterable[str]) -> None:
        """Set these `keys` to None in the summary of the W&B run."""
        with self._session.attempt():
            self._session.run.summary.update(dict.fromkeys(keys))

    def warn(self, warning: str | None) -> None:
        """Show `warning` in the summary of the W&B run. None clears an earlier warning."""
        with self._session.attempt():
            self._session.run.summary["warning"] = warning

    def close(self) -> None:
        """Record that this start has delivered everything. Call it after the session has ended."""
        self._write_to_ledger(finished=True)

    def _recall_what_was_sent(self, logged_step: int) -> None:
        """Ask the ledger, and the server if there is one, and then add this start to the ledger."""
        wandb_run = self._session.run
        is_online = not wandb_run.offline
        self._sent = self._ledger.settle(is_online=is_online, logged_step=logged_step)
        if is_online:
            self._sent.step = max(self._sent.step, wandb_run.summary.get("step", 0))
        self._ledger.note(step=0)

    def _mark_as_sent(self, name: str) -> None:
        self._sent.names.add(name)
        self._write_to_ledger(name=name)

    def _write_to_ledger(self, **entry: Any) -> None:
        if self._session.is_working:  # After a failure, a later start must send it again.
            with self._session.attempt():
                self._ledger.note(**entry)


@contextmanager
def logging_to_wandb(run_dir: Path, run: dict[str, Any]) -> Iterator[WandbRunLogger | None]:
    """Open the W&B run of the record `run`, send what it lacks, and yield a logger for the rest.

    This yields None if the run has no W&B project, or if W&B is disabled or cannot start.
    """
    config = run["config"]
    if config["wandb"] is None:
        yield None
        return
    logger = None
    try:
        with opened(
            run_dir,
            config["wandb"],
            id=run["id"],
            config=config | {"loss": loss_name(config)},
            allow_val_change=True,
            group=os.environ.get("WANDB_RUN_GROUP", loss_name(config)),
            tags=[config["model"]["loss"], f"seed {config['seed_everything']}"],
            # Offline runs need this too, or syncing one start would replace the earlier ones.
            resume="allow",
        ) as session:
            if session:
                logger = WandbRunLogger(session, run_dir, run)
            yield logger
    finally:
        if logger:
            logger.close()
