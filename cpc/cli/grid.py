"""The runs of a sweep. A grid file is a W&B sweep file, so one file serves both."""

import math
import re
from itertools import product
from pathlib import Path
from typing import Any

from cpc.cli import bundled
from cpc.cli.yaml_files import read_yaml
from cpc.errors import InputError

AXES, LOSSES = ("losses", "seeds", "vary"), ("infonce", "i_alpha", "nwj")
MAX_RUNS = 1000


def read_grid(name: str) -> tuple[dict[str, list[Any]], list[str]]:
    """The file's axes, and its constant parameters as options of `cpc fit`."""
    path = bundled.sweeps().get(name, Path(name))
    if not path.is_file():
        raise InputError(f"--grid {name} is no file; try {', '.join(bundled.sweeps())}.")
    content = read_yaml(path)
    axes, constants = {}, []
    try:
        for key, entry in content["parameters"].items():
            if key in AXES:
                values = entry["values"] if "values" in entry else [entry["value"]]
                axes[key] = [int(each) if key == "seeds" else str(each) for each in values]
            else:
                constants.append(f"--{key}={'null' if entry['value'] is None else entry['value']}")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is no grid; under `parameters`, give `values` for {', '.join(AXES)}, "
            "and one `value` for any other setting."
        ) from error
    return axes, constants


def cells(
    losses: list[str], alphas: list[float] | None, vary: list[str], seeds: list[int]
) -> dict[str, list[str]]:
    """Each run's name and its options of `cpc fit`. Seeds turn slowest, so a part is comparable."""
    settings: dict[str, dict[str, list[str]]] = {}
    for entry in vary:
        key, _, values = entry.partition("=")
        if not key or not values:
            raise InputError(f"--vary {entry} names no values; write it as model.steps=4,8.")
        for value in re.split(r",(?![^\[]*\])", values):  # Not at the commas of a list.
            name = re.sub(r"[^\w.=+-]", "-", f"{key.rpartition('.')[2]}={value}")
            choice = [f"--{key}={value}"]
            if settings.setdefault(key, {}).setdefault(name, choice) != choice:
                raise InputError(f"--vary gives two runs the name {name}; sweep them apart.")
    seeded = {f"seed{seed}": [f"--seed_everything={seed}"] for seed in seeds}
    axes = [seeded, _losses(losses, alphas), *settings.values()]
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise InputError(f"the grid has {count:,} runs, over {MAX_RUNS:,}; sweep it in parts.")
    grid = {}
    for seed, *others in product(*(axis.items() for axis in axes)):
        names, options = zip(*others, seed, strict=True)
        grid["_".join(names)] = [option for each in options for option in each]
    return grid


def _losses(losses: list[str], alphas: list[float] | None) -> dict[str, list[str]]:
    if alphas and "i_alpha" not in losses:
        raise InputError("--alphas does nothing without i_alpha; add that to --losses.")
    choices = {}
    for entry in losses:
        loss, _, own = entry.partition(":")
        if loss not in (*LOSSES, "none") or (
            own and not (loss == "i_alpha" and re.fullmatch(r"\d*\.?\d+", own))
        ):
            raise InputError(f"{entry!r} is no loss; choose from {', '.join(LOSSES)}, i_alpha:0.1.")
        if loss != "i_alpha":
            choices[loss] = [f"--model.loss={loss}"]
            continue
        for alpha in [float(own)] if own else alphas or [0.5]:
            if not 0 <= alpha <= 1:
                raise InputError(f"alpha={alpha} is outside 0 to 1; choose a value between them.")
            choices[f"i_alpha{alpha:g}"] = ["--model.loss=i_alpha", f"--model.alpha={alpha}"]
    return choices
