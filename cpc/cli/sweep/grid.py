"""The runs of a sweep. A grid file is a W&B sweep file, so one file serves both."""

import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from cpc.cli import bundled
from cpc.cli.yaml_files import read_yaml
from cpc.contrast.losses import LOSSES, losses_with_alpha, make_loss
from cpc.errors import InputError

AXES = "losses", "seeds", "vary"
MAX_RUNS = 1000


def read_grid(name: str) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the axes of a grid file, and its constant parameters as options of `cpc fit`."""
    path = bundled.sweeps().get(name, Path(name))
    if not path.is_file():
        raise InputError(f"--grid {name} is no file; try {', '.join(bundled.sweeps())}.")
    content = read_yaml(path)
    axes = {}
    constants = []
    try:
        for key, entry in content["parameters"].items():
            if key in AXES:
                values = entry["values"] if "values" in entry else [entry["value"]]
                axes[key] = [int(value) if key == "seeds" else str(value) for value in values]
            else:
                constants.append(f"--{key}={'null' if entry['value'] is None else entry['value']}")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is no grid; under `parameters`, give `values` for {', '.join(AXES)}, "
            "and one `value` for any other setting."
        ) from error
    return axes, constants


Choices = dict[str, list[str]]  # The options of `cpc fit` for each value on an axis, by its name.


def cells(
    losses: list[str], alphas: list[float] | None, vary: list[str], seeds: list[int]
) -> Choices:
    """Return the options of each run, by its name.

    The seeds change slowest, so that the finished part of a sweep can already be compared.
    """
    varied = _varied_settings(vary)
    seeded = {f"seed{seed}": [f"--seed_everything={seed}"] for seed in seeds}
    axes = [seeded, _losses(losses, alphas), *varied]
    count = math.prod(len(axis) for axis in axes)
    if count > MAX_RUNS:
        raise InputError(f"the grid has {count:,} runs, over {MAX_RUNS:,}; sweep it in parts.")
    grid = {}
    for seed, *others in product(*(axis.items() for axis in axes)):
        names, option_lists = zip(*others, seed, strict=True)
        grid["_".join(names)] = [option for options in option_lists for option in options]
    return grid


def _varied_settings(vary: list[str]) -> list[Choices]:
    """Turn entries such as model.steps=4,8 into an axis for each setting."""
    axes: dict[str, Choices] = {}
    for entry in vary:
        key, _, values = entry.partition("=")
        if not key or not values:
            raise InputError(f"--vary {entry} names no values; write it as model.steps=4,8.")
        for value in re.split(r",(?![^\[]*\])", values):  # The commas within a list stay.
            name = re.sub(r"[^\w.=+-]", "-", f"{key.rpartition('.')[2]}={value}")
            options = [f"--{key}={value}"]
            if axes.setdefault(key, {}).setdefault(name, options) != options:
                raise InputError(f"--vary gives two runs the name {name}; sweep them apart.")
    return list(axes.values())


def _losses(entries: list[str], alphas: list[float] | None) -> Choices:
    """Turn entries such as nwj or i_alpha:0.1 into an axis. Agents may also have `none`."""
    with_alpha = losses_with_alpha()
    if alphas and not set(with_alpha) & set(entries):
        needed = " or ".join(with_alpha)
        raise InputError(f"--alphas does nothing without {needed}; add that to --losses.")
    choices = {}
    for entry in entries:
        loss, _, suffix = entry.partition(":")
        has_valid_alpha = loss in with_alpha and re.fullmatch(r"\d*\.?\d+", suffix)
        if loss not in (*LOSSES, "none") or (suffix and not has_valid_alpha):
            raise InputError(f"{entry!r} is no loss; choose from {', '.join(LOSSES)}, i_alpha:0.1.")
        if loss not in with_alpha:
            choices[loss] = [f"--model.loss={loss}"]
            continue
        wanted: Sequence[float | None] = [float(suffix)] if suffix else alphas or [None]
        for given in wanted:
            alpha = make_loss(loss, given).alpha
            choices[f"{loss}{alpha:g}"] = [f"--model.loss={loss}", f"--model.alpha={alpha}"]
    return choices
