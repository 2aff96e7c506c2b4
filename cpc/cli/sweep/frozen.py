"""Fixes a sweep's settings when it starts, so that editing a recipe cannot change later runs."""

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
    """Write the settings of each list of `cpc fit` options to `folder`, and give options to match.

    The last two options of each are its seed and its run directory. A run takes one device unless
    it asks for more.
    """
    files: dict[tuple[str, ...], Path] = {}
    frozen = []
    for *options, seed, run_dir in commands:
        if tuple(options) not in files:
            path = files[tuple(options)] = folder / f"{len(files)}.yaml"
            with replacing(path) as file:
                file.write(json.dumps(_settings([*options, seed, run_dir])).encode())
        frozen.append([f"--config={files[tuple(options)]}", seed, run_dir])
    return frozen


def require_same_recipes(options: list[str], out: Path, sweep_id: str) -> None:
    """Each trial of a W&B sweep is a command of its own, so check it against the first one."""
    paths = config_files(recipes_first(options))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    note = out / f".sweep-{sweep_id}"
    out.mkdir(parents=True, exist_ok=True)
    if not exists(note):
        note.write_text(digest)
    elif note.read_text() not in (digest, ""):  # Another agent may be writing it just now.
        raise InputError(
            f"{' or '.join(map(str, paths))} has changed since sweep {sweep_id} began; "
            "restore it, or start a new sweep."
        )


def _settings(options: list[str]) -> dict[str, Any]:
    with plain_lightning():
        settings = SettingsCLI(options).settings()
    if settings["trainer"]["devices"] == "auto":
        settings["trainer"]["devices"] = 1
    return settings
