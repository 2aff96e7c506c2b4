"""W&B as a mirror of a run directory: one run, at which each step arrives once."""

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


class Mirror:
    """Sends W&B what it lacks, and skips what an earlier start has sent."""

    def __init__(self, session: Session, run_dir: Path, run: dict[str, Any]) -> None:
        self._session, self._run_dir, self._run = session, run_dir, run
        started, self._sent = session.run, Sent()
        # A sweep's agent overrides the id that was asked for.
        self._ledger = Ledger(run_dir / "wandb", started.id, Path(started.dir).parent.name)
        rows = read_metrics(run_dir)
        with session.attempt():
            started.define_metric("*", step_metric=AXIS)
            logged_step = int(rows[-1]["step"]) if rows else 0
            self._sent = self._ledger.settle(is_online=not started.offline, logged_step=logged_step)
            if not started.offline:
                self._sent.step = max(self._sent.step, started.summary.get("step", 0))
            self._ledger.note(step=0)
        for row in rows:
            self.send_row(row)
        self.send_checkpoints()

    def send_row(self, row: dict[str, float]) -> None:
        if (step := int(row["step"])) > self._sent.step:
            self._session.log(row | {"step": step}, step)
            self._note(step=step)

    def send_checkpoints(self) -> None:
        if not self._run["config"]["wandb_checkpoints"]:
            return
        for path in kept_checkpoints(self._run_dir):
            if path.name not in self._sent.names:
                started, step = self._session.run, int(path.stem.removeprefix("step-"))
                with self._session.attempt():
                    started.log_artifact(
                        path, f"checkpoint-{started.id}", "model", [f"step-{step}"]
                    )
                self._note(name=path.name)

    def has_sent(self, name: str) -> bool:
        """Say whether this start, or an earlier one, has sent what is called `name`."""
        return name in self._sent.names

    def send_named_row(self, name: str, row: dict[str, Any], step: int) -> None:
        """Send a row that is no part of metrics.csv, and remember it as `name`."""
        self._session.log(row, step)
        self._note(name=name)

    def clear_summary(self, keys: Iterable[str]) -> None:
        """Blank these `keys` in the run's summary."""
        with self._session.attempt():
            self._session.run.summary.update(dict.fromkeys(keys))

    def warn(self, warning: str | None) -> None:
        with self._session.attempt():
            self._session.run.summary["warning"] = warning

    def close(self) -> None:
        """Call this once the session has finished."""
        self._note(finished=True)

    def _note(self, **entry: Any) -> None:
        if "name" in entry:
            self._sent.names.add(entry["name"])
        if self._session.is_working:
            with self._session.attempt():
                self._ledger.note(**entry)


@contextmanager
def mirrored(run_dir: Path, run: dict[str, Any]) -> Iterator[Mirror | None]:
    """Open the W&B run of `run`, if it has one, and send it the rows that it lacks."""
    config, mirror = run["config"], None
    if config["wandb"] is None:
        yield None
        return
    try:
        with opened(
            run_dir,
            config["wandb"],
            id=run["id"],
            config=config | {"loss": loss_name(config)},
            allow_val_change=True,
            group=os.environ.get("WANDB_RUN_GROUP", loss_name(config)),
            tags=[config["model"]["loss"], f"seed {config['seed_everything']}"],
            resume="allow",  # Offline too: without it, syncing a part replaces the earlier ones.
        ) as session:
            mirror = Mirror(session, run_dir, run) if session else None
            yield mirror
    finally:
        if mirror:
            mirror.close()
