"""W&B as a mirror of metrics.csv: one run, in which each step arrives once and in order.

It never prompts, and no failure of W&B's ends a job.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_info

from cpc.errors import InputError, Stopped
from cpc.runs.metrics import read_metrics
from cpc.runs.wandb_files import offline_steps

AXIS = "trainer/global_step"  # Lightning's name for it.
START_SECONDS, FINISH_SECONDS = 30.0, 45.0  # What is not sent by then stays for `wandb sync`.


def loss_name(config: dict[str, Any]) -> str:
    loss, alpha = config["model"]["loss"], config["model"]["alpha"]
    return f"{loss} {0.5 if alpha is None else alpha:g}" if loss == "i_alpha" else str(loss)


class WandbMirror(Logger):
    """Passes over the first `sent` steps, which a killed run had already sent and now repeats."""

    def __init__(self, run: Any, *, sent: int = 0, uploads: bool = False) -> None:
        super().__init__()
        self.experiment, self.sent, self._uploads = run, sent, uploads
        self._is_working = True

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run was given its settings at the start."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if step is not None and step > self.sent:
            self.log({**metrics, "step": step}, step)

    def log(self, row: dict[str, Any], step: int) -> None:
        self.attempt("log", row | {AXIS: step})

    def upload(self, checkpoint: Path, step: int) -> None:
        if self._uploads:
            name, aliases = f"checkpoint-{self.experiment.id}", [f"step-{step}"]
            self.attempt("log_artifact", checkpoint, name=name, type="model", aliases=aliases)

    def attempt(self, method: str, *arguments: Any, **options: Any) -> None:
        try:
            if self._is_working:
                getattr(self.experiment, method)(*arguments, **options)
        except Exception as error:
            self._is_working = False
            rank_zero_info(f"W&B failed ({error}); going on without it, as metrics.csv has all.")


Start = Callable[[Callable[..., Any], Path, bool], WandbMirror]  # Of wandb.init, folder, is online.


@contextmanager
def mirrored(run_dir: Path, run: dict[str, Any]) -> Iterator[WandbMirror | None]:
    """Open the W&B run of `run`, if it has one, and send it the rows that it lacks."""
    if run["config"]["wandb"] is None:
        yield None
        return
    with _session(run_dir, run["config"]["wandb"], partial(_resume, run)) as mirror:
        if mirror:
            for row in read_metrics(run_dir):  # A kill loses what W&B had not yet written.
                mirror.log_metrics(row, int(row["step"]))
        yield mirror


def fresh_run(
    folder: Path, project: str, config: dict[str, Any]
) -> AbstractContextManager[WandbMirror | None]:
    """Open a new W&B run, for results that are not a pretraining run's."""
    return _session(folder, project, lambda init, *_: WandbMirror(init(config=config)))


@contextmanager
def _session(run_dir: Path, project: str, start: Start) -> Iterator[WandbMirror | None]:
    import wandb

    folder = run_dir.resolve() / "wandb"
    defaults = {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CACHE_DIR": str(folder / "cache"),
        "WANDB_DATA_DIR": str(folder / "data"),
    }
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ |= added
    mirror, status = None, 1
    try:
        mirror = _start_or_go_without(run_dir, project, start)
        yield mirror
        status = 0
    except Stopped as stop:
        status = stop.status
        if mirror:
            mirror.attempt("mark_preempting")
        raise
    finally:
        if mirror:
            mirror.attempt("finish", status)
            with suppress(Exception):
                wandb.teardown(status)  # The next run in this process has other folders.
        for name in added:
            del os.environ[name]


def _start_or_go_without(run_dir: Path, project: str, start: Start) -> WandbMirror | None:
    import wandb
    from wandb.errors import UsageError

    def started(mode: Any) -> WandbMirror:
        settings = wandb.Settings(
            init_timeout=START_SECONDS,
            finish_timeout=FINISH_SECONDS,
            quiet=True,
            silent=mode != "online",
            x_disable_meta=True,  # It would hold the command line, and so any signed URL.
        )
        options = {"project": project, "name": run_dir.resolve().name, "dir": run_dir, "mode": mode}
        return start(partial(wandb.init, **options, settings=settings), run_dir, mode == "online")

    try:
        mode = wandb.setup().settings.mode
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    return started(mode)
                rank_zero_info("W&B has no API key")
            except Exception as error:
                rank_zero_info(f"W&B cannot start online ({error})")
            mode = "offline"
        if mode == "offline":
            rank_zero_info(f"W&B records offline. Later: wandb sync {run_dir}/wandb/offline-run-*")
        return started(mode)
    except UsageError as error:
        raise InputError(f"--wandb {project}: {error}") from error
    except Exception as error:
        rank_zero_info(f"W&B failed ({error}); going on without it, as metrics.csv has all.")
        return None


def _resume(
    run: dict[str, Any], init: Callable[..., Any], run_dir: Path, is_online: bool
) -> WandbMirror:
    config, sent = run["config"], max(offline_steps(run_dir, run["id"]), default=0)
    started = init(
        id=run["id"],
        config=config | {"loss": loss_name(config)},
        allow_val_change=True,
        group=os.environ.get("WANDB_RUN_GROUP", loss_name(config)),
        tags=[config["model"]["loss"], f"seed {config['seed_everything']}"],
        resume="allow" if is_online else None,
    )
    started.define_metric("*", step_metric=AXIS)
    sent = max(sent, started.summary.get("step", 0) if is_online else 0)
    return WandbMirror(started, sent=sent, uploads=config["wandb_checkpoints"])
