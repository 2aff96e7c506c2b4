"""Checkpoints that load alone, and run no code from the file. This module needs no Lightning."""

import errno
import hashlib
import json
import pkgutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cpc import __version__, models
from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.models.interfaces import Component
from cpc.runs.files import LAST_CHECKPOINT

VERSION = 1
# These are our entries among Lightning's own: the model, and the run of `cpc fit`.
KEY = "cpc"
RUN_KEY = "cpc_run"
# Naming these imports nothing new. The second is the script or notebook that is running.
ALWAYS_TRUSTED = models.__name__, "__main__"


class DamagedError(InputError):
    """The file is no whole checkpoint."""


def describe(backbone: models.Backbone) -> dict[str, Any]:
    """Return the plain data from which `Checkpoint` rebuilds `backbone`."""
    return {
        "version": VERSION,
        "written_by": __version__,
        "encoder": _describe(backbone.encoder),
        "context": _describe(backbone.context),
    }


def is_bundled(component: Component) -> bool:
    """Say whether `component` is of a class in `cpc.models`, and not of a user's own."""
    return getattr(models, type(component).__name__, None) is type(component)


def _describe(component: Component) -> dict[str, Any]:
    module = models.__name__ if is_bundled(component) else type(component).__module__
    class_path = f"{module}.{type(component).__qualname__}"
    try:
        arguments = json.dumps(component.arguments, default=_plain_numbers)
        return {"class_path": class_path, "init_args": json.loads(arguments)}
    except TypeError as error:
        raise InputError(
            f"{class_path} cannot be stored ({error}); give its constructor only numbers, "
            "strings, lists and dicts."
        ) from error


def _plain_numbers(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"it was given a {type(value).__name__}")
    return value.tolist()


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been read and checked, with the SHA-256 of its file."""

    path: Path
    content: dict[str, Any]
    sha256: str

    @classmethod
    def read(cls, run_or_file: str | PathLike[str]) -> "Checkpoint":
        """Read a checkpoint file, or the last checkpoint of a run directory."""
        path = Path(run_or_file)
        problem = f"has no {LAST_CHECKPOINT}" if path.is_dir() else "does not exist"
        path = path / LAST_CHECKPOINT if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{run_or_file} {problem}; give a run of `cpc fit`, or a .ckpt file.")
        with path.open("rb") as file:
            try:
                if zipfile.ZipFile(file).testzip():  # torch.load skips the archive's checksums.
                    raise zipfile.BadZipFile
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                file.seek(0)
                content = torch.load(file, map_location="cpu", weights_only=True)
                version = content[KEY]["version"]
            except Exception as error:
                is_disk_error = isinstance(error, OSError) and error.errno != errno.EINVAL
                if is_disk_error or isinstance(error, MemoryError):  # The file itself may be sound.
                    raise
                raise DamagedError(
                    f"{path} is damaged, or is not a checkpoint of `cpc fit`; use another copy."
                ) from error
        if version != VERSION:
            raise InputError(f"{path} has format version {version}, not {VERSION}; upgrade cpc.")
        return cls(path, content, digest)

    @property
    def step(self) -> int:
        """The number of optimiser steps behind these weights."""
        return int(self.content["global_step"])

    @property
    def about(self) -> dict[str, Any]:
        """The description of the model and its training data."""
        return dict(self.content[KEY])

    @property
    def view(self) -> dict[str, int]:
        """For images, the `size` and `resize` of the crops that the network was trained on."""
        return dict(self.content[KEY].get("view", {}))

    @property
    def modality(self) -> str | None:
        """The name of the kind of shards that it was trained on. A user's DataLoader has none."""
        name: str | None = self.about.get("modality") or (self.run or {}).get("modality")
        return name

    @property
    def fingerprints(self) -> torch.Tensor | None:
        """The fingerprints of the training files. Streams and users' DataLoaders leave none."""
        return self.about.get("fingerprints")

    @property
    def run(self) -> dict[str, Any] | None:
        """The settings and data of the `cpc fit` that wrote this, if one did."""
        return self.content.get(RUN_KEY)

    def backbone(self, *, trust: Sequence[str] = ()) -> models.Backbone:
        """Build the trained network, frozen and in eval mode."""
        return self._with_weights(self.untrained(trust=trust), "backbone.")

    def objective(self) -> Objective:
        """Build the trained heads of a run of pretraining, frozen."""
        with torch.random.fork_rng(devices=[]):
            objective = Objective(**self.about["objective"])
        return self._with_weights(objective, "objective.").requires_grad_(False)

    def agent(self, *, trust: Sequence[str] = ()) -> models.Agent:
        """Build the trained agent of an A2C run, frozen and in eval mode."""
        if "policy" not in self.about:
            raise InputError(f"{self.path} holds no agent; give a run of an a2c recipe.")
        with torch.random.fork_rng(devices=[]):
            policy = self._with_weights(models.Policy(**self.about["policy"]), "policy.")
        return models.Agent(self.backbone(trust=trust), policy).eval().requires_grad_(False)

    def _with_weights[M: torch.nn.Module](self, module: M, prefix: str) -> M:
        weights = {
            name.removeprefix(prefix): weight
            for name, weight in self.content["state_dict"].items()
            if name.startswith(prefix)
        }
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit its network: {error}") from error
        return module

    def untrained(self, *, trust: Sequence[str] = (), seed: int = 0) -> models.Backbone:
        """Build the same network with fresh random weights, frozen and in eval mode."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            backbone = models.Backbone(self.new_encoder(trust), self.new_context(trust))
        return backbone.eval().requires_grad_(False)

    def new_encoder(self, trust: Sequence[str]) -> models.Encoder:
        """Call the encoder's constructor with its stored arguments."""
        return self._build(self.about["encoder"], models.Encoder, trust)  # type: ignore[type-abstract]

    def new_context(self, trust: Sequence[str]) -> models.Context:
        """Call the context network's constructor with its stored arguments."""
        return self._build(self.about["context"], models.Context, trust)  # type: ignore[type-abstract]

    def _build[P: Component](self, spec: dict[str, Any], base: type[P], trust: Sequence[str]) -> P:
        module, _, name = spec["class_path"].rpartition(".")
        trusted = [trust] if isinstance(trust, str) else trust
        is_named = any(f"{module}.".startswith(f"{package}.") for package in trusted)
        if module not in ALWAYS_TRUSTED and not is_named:
            raise InputError(
                f"{self.path} needs code from {module}; if you trust that module, pass "
                f"--trust {module}, or trust=[{module!r}] in Python."
            )
        try:
            found = pkgutil.resolve_name(f"{module}:{name}")
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.path} needs {module}.{name} ({error}); install it, or set PYTHONPATH."
            ) from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{self.path} names {module}.{name}, which is no {base.__name__}.")
        component: P = found(**spec["init_args"])
        return component
