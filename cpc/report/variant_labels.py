"""Names a variant by the settings that distinguish it from the others."""

import re

from cpc.contrast import LOSSES
from cpc.report.drawing import printable
from cpc.report.run import NO_CPC, Run
from cpc.report.settings import EXTENDED, UNFINISHED

MOST_SETTINGS = 3
"""A label lists at most this many settings, besides the loss and the environment."""


def variant_label(run: Run, differing: list[str]) -> str:
    """Return the label of the variant of `run`, given the names of the settings that differ."""
    label = _describe_settings(run, differing)
    for event in EXTENDED, UNFINISHED:
        if event in run.settings:
            label += f" ({event} {run.settings[event]})"
    return label


def _describe_settings(run: Run, differing: list[str]) -> str:
    settings = run.settings
    shown_apart = ("loss", "data.env", EXTENDED, UNFINISHED)
    listed = [name for name in differing if name in settings and name not in shown_apart]
    if len(listed) > MOST_SETTINGS:
        # This is another recipe, and the user's own name for it says more than a list would.
        folder = re.sub(r"[_-]?seed\d+$", "", run.name) or run.name
        return f"{folder}: {_loss_title(run)}, {settings['trainer.max_steps']} steps"

    parts = [f"{name.rpartition('.')[2]} {settings[name]}" for name in listed]
    if "loss" in differing or not parts:
        parts.insert(0, _loss_title(run))
    label = ", ".join(parts)
    if "data.env" in differing and run.environment:
        return f"{run.environment}: {label}"
    return label


def _loss_title(run: Run) -> str:
    """Return the loss as papers spell it, with its alpha if it has one."""
    titles = {NO_CPC: "no CPC"} | {name: loss.title for name, loss in LOSSES.items()}
    return printable(run.settings["loss"].replace(run.loss, titles.get(run.loss, run.loss), 1))
