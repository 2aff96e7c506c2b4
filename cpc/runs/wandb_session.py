"""Starts and finishes a W&B run. It never prompts, and no failure of W&B's ends a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.errors import InputError, Stopped

AXIS = "trainer/global_step"  # The x-axis of every chart, under Lightning's name for it.
START_SECONDS = 30.0


class Session:
    """A started W&B run, whose failures are reported once and never raised.

    Attributes:
        run: The run that `wandb.init` returned.
        is_working: False once any call to W&B has failed.
    """

    def __init__(self, run: Any) -> None:
        self.run = run
        self.is_working = True

    def log(self, row: dict[str, Any], step: int) -> None:
        """Send a `row` of metrics, to be plotted at the training `step`."""
        with self.attempt():
            self.run.log(row | {AXIS: step})

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Suppress any error within the context, and report it if it is the session's first."""
        try:
            yield
        except Exception as error:
            if self.is_working:
                _report_failure(error)
            self.is_working = False


@contextmanager
def opened(folder: Path, project: str, **options: Any) -> Iterator[Session | None]:
    """Open a run that keeps its files under `folder`, with `options` of `wandb.init`.

    The context gives None if W&B is disabled or cannot start. If W&B cannot start online, it
    records offline.
    """
    files = folder.resolve() / "wandb"
    defaults = {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CACHE_DIR": str(files / "cache"),
        "WANDB_DATA_DIR": str(files / "data"),
    }
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ |= added
    try:
        session = _start(folder, project, options)
        if session is None:
            yield None
        else:
            with _finishing(session):
                yield session
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _finishing(session: Session) -> Iterator[None]:
    """Finish the run with the job's exit status, when the context ends.

    That waits for the last upload. Only a signal's grace period cuts the wait short.
    """
    try:
        yield
    except Stopped as stop:
        with session.attempt():
            session.run.mark_preempting()
        _finish(session, stop.status)
        raise
    except BaseException as error:
        # After one rank's own error the others hold their GPUs until it is reported.
        if ranks.count() == 1 or getattr(error, "on_every_rank", False):
            _finish(session, 1)
        else:
            session.is_working = False
        raise
    _finish(session, 0)


def _finish(session: Session, status: int) -> None:
    import wandb

    with session.attempt():
        session.run.finish(status)
    with suppress(Exception):
        wandb.teardown(status)  # The next run in this process has other folders.


def _start(folder: Path, project: str, options: dict[str, Any]) -> Session | None:
    """Start the run online if that is wanted and possible, and otherwise offline."""
    import wandb
    from wandb.errors import UsageError

    def start_in(mode: Any) -> Session:
        settings = wandb.Settings(
            init_timeout=START_SECONDS,
            quiet=True,
            silent=mode != "online",
            x_disable_meta=True,  # It would hold the command line, and so any signed URL.
        )
        defaults: dict[str, Any] = {
            "project": project,
            "name": folder.resolve().name,
            "dir": folder.resolve(),
        }
        return Session(wandb.init(**(defaults | options), mode=mode, settings=settings))

    try:
        mode = wandb.setup().settings.mode
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    return start_in(mode)
                rank_zero_info("W&B has no API key")
            except Exception as error:
                rank_zero_info(f"W&B cannot start online ({error})")
                wandb.teardown()  # The failed start still holds the run's id.
            mode = "offline"
        if mode == "offline":
            rank_zero_info(f"W&B records offline. Later: wandb sync {folder}/wandb/offline-run-*")
        return None if mode == "disabled" else start_in(mode)
    except UsageError as error:
        raise InputError(f"--wandb {project}: {error}") from error
    except Exception as error:
        _report_failure(error)
        return None


def _report_failure(error: Exception) -> None:
    rank_zero_info(f"W&B failed ({error}); going on without it, as everything is also on disk.")
