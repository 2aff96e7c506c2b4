"""W&B as a mirror of a run directory: one run, at which each step arrives once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cpc.runs.files import kept_checkpoints
from cpc.runs.metrics import read_metrics
from cpc.runs.results import Result, results_of
from cpc.runs.wandb_ledger import Ledger, Sent
from cpc.runs.wandb_results import result_name, result_row
from cpc.runs.wandb_session import AXIS, Session, opened


def loss_name(config: dict[str, Any]) -> str:
    loss, alpha = config["model"]["loss"], config["model"]["alpha"]
    return f"{loss} {0.5 if alpha is None else alpha:g}" if loss == "i_alpha" else str(loss)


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

    def send_results(self, results: list[Result]) -> None:
        """Send probe results in order of step. The last one also gets its tables."""
        for result in results:
            if (name := result_name(result)) not in self._sent.names:
                row = result_row(result, with_tables=result is results[-1])
                self._session.log(row, result["step"])
                self._note(name=name)

    def retire_results(self) -> None:
        """Clear the probes from the summary, where they would pass for a longer run's last."""
        for result in results_of(self._run_dir, self._run["id"]):
            with self._session.attempt():
                names = result_row(result, with_tables=True)
                self._session.run.summary.update(dict.fromkeys(names))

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
