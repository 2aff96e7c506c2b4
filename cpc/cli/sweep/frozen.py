"""Saves a sweep's settings when it starts, so that editing a recipe cannot change later runs."""

import hashlib
import json
from pathlib import Path
from typing import Any

from cpc.cli.fit.configs import config_files, recipes_first
from cpc.cli.fit.settings import SettingsCLI
from cpc.cli.quiet import plain_lightning
from cpc.errors import InputError
from cpc.files import exists, replacing


def freeze(commands: list[list[str]], folder: Path) -> list[list[str]]:
    """Save the full settings of each run, and return options of `cpc fit` that load them.

    Args:
        commands: The options of `cpc fit` for each run. The last two options of a run must be its
            seed and its run directory. Runs that differ in only those share a file.
        folder: Where to write the files of settings.
    """
    paths: dict[tuple[str, ...], Path] = {}
    frozen = []
    for command in commands:
        *options, seed, run_dir = command
        key = tuple(options)
        if key not in paths:
            paths[key] = folder / f"{len(paths)}.yaml"
            with replacing(paths[key]) as file:
                file.write(json.dumps(_full_settings(command)).encode())  # JSON is valid YAML.
        frozen.append([f"--config={paths[key]}", seed, run_dir])
    return frozen


def require_same_recipes(options: list[str], out: Path, sweep_id: str) -> None:
    """Refuse a trial of a W&B sweep if the config files in `options` changed after the first trial.

    Each trial is a separate command, so the first one leaves a checksum of the files in `out`.
    """
    paths = config_files(recipes_first(options))
    checksum = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    checksum_file = out / f".sweep-{sweep_id}"
    out.mkdir(parents=True, exist_ok=True)
    if not exists(checksum_file):
        checksum_file.write_text(checksum)
        return
    first_checksum = checksum_file.read_text()  # It is empty while another agent is writing it.
    if first_checksum and first_checksum != checksum:
        names = " or ".join(str(path) for path in paths)
        raise InputError(
            f"{names} has changed since sweep {sweep_id} began; restore it, or start a new sweep."
        )


def _full_settings(options: list[str]) -> dict[str, Any]:
    """Return every setting of a run. It takes one device, unless it asks for more."""
    with plain_lightning():
        settings = SettingsCLI(options).settings()
    if settings["trainer"]["devices"] == "auto":
        settings["trainer"]["devices"] = 1
    return settings
