"""Starts and finishes a W&B run. It never prompts, and no failure of W&B's ends a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.errors import InputError, Stopped

AXIS = "trainer/global_step"  # Lightning's name for it.
START_SECONDS = 30.0


class Session:
    """A started W&B run, which after its first failure is left alone."""

    def __init__(self, run: Any) -> None:
        self.run, self.is_working = run, True

    def log(self, row: dict[str, Any], step: int) -> None:
        with self.attempt():
            self.run.log(row | {AXIS: step})

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.is_working:
                _go_without(error)
            self.is_working = False


@contextmanager
def opened(folder: Path, project: str, **options: Any) -> Iterator[Session | None]:
    """Open a run that keeps its files under `folder`, with `options` of `wandb.init`."""
    files = folder.resolve() / "wandb"
    defaults = {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CACHE_DIR": str(files / "cache"),
        "WANDB_DATA_DIR": str(files / "data"),
    }
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ |= added
    try:
        if (session := _start(folder, project, options)) is None:
            yield None
        else:
            with _finishing(session):
                yield session
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def _finishing(session: Session) -> Iterator[None]:
    """Wait for the last upload. Only a signal's grace period cuts that short."""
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
    import wandb
    from wandb.errors import UsageError

    def started(mode: Any) -> Session:
        settings = wandb.Settings(
            init_timeout=START_SECONDS,
            quiet=True,
            silent=mode != "online",
            x_disable_meta=True,  # It would hold the command line, and so any signed URL.
        )
        place: dict[str, Any] = {"project": project, "name": folder.resolve().name, "dir": folder}
        return Session(wandb.init(**(place | options), mode=mode, settings=settings))

    try:
        mode = wandb.setup().settings.mode
        if mode == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    return started(mode)
                rank_zero_info("W&B has no API key")
            except Exception as error:
                rank_zero_info(f"W&B cannot start online ({error})")
                wandb.teardown()  # The failed start still holds the run's id.
            mode = "offline"
        if mode == "offline":
            rank_zero_info(f"W&B records offline. Later: wandb sync {folder}/wandb/offline-run-*")
        return None if mode == "disabled" else started(mode)
    except UsageError as error:
        raise InputError(f"--wandb {project}: {error}") from error
    except Exception as error:
        _go_without(error)
        return None


def _go_without(error: Exception) -> None:
    rank_zero_info(f"W&B failed ({error}); going on without it, as the files on disk have all.")
