"""The W&B workspace that compares losses."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from cpc.contrast.readout import BOUNDS
from cpc.report.metric_labels import FRACTION, HIGHER, LOWER, NEITHER, TRAINING_METRICS, MetricLabel
from cpc.runs.wandb_session import AXIS

# Each panel is the list of the metrics that it plots. The first one gives it its labels.
SECTIONS = {
    "Probes and returns": [
        ["probe/phone/cpc"],
        ["probe/speaker/cpc"],
        ["probe/label/cpc"],
        ["probe/next/cpc"],
        ["episode_return"],
        ["online_probe/phone"],
        ["online_probe/speaker"],
    ],
    "Lower bounds on mutual information, with their ceilings": [
        [f"mi/{name}/mean", f"mi_ceiling/{name}"] for name in BOUNDS
    ],
    "Features and critic scores": [
        ["held_out/accuracy/mean"],
        ["rankme/c"],
        ["scores/min", "scores/max"],
        ["scores/beyond_cap"],
        ["gradient_norm"],
    ],
    "Speed and training loss": [
        ["windows_per_second"],
        ["data_wait_seconds"],
        ["loss"],
    ],
}
LABELS = TRAINING_METRICS | {
    "probe/phone/cpc": MetricLabel("Linear probe, phones", "test accuracy", FRACTION, HIGHER),
    "probe/speaker/cpc": MetricLabel("Linear probe, speakers", "test accuracy", FRACTION, HIGHER),
    "probe/label/cpc": MetricLabel("Linear probe, labels", "test accuracy", FRACTION, HIGHER),
    "probe/next/cpc": MetricLabel("Next-sentence prediction", "test accuracy", FRACTION, HIGHER),
    "episode_return": MetricLabel("Episode return", "mean return", "reward", HIGHER),
    "scores/min": MetricLabel("Lowest and highest critic score", "score", "logits", NEITHER),
    "windows_per_second": MetricLabel("Training speed", "windows or images", "per second", HIGHER),
    "data_wait_seconds": MetricLabel("Waiting for data", "wait per logged row", "seconds", LOWER),
    "loss": MetricLabel("Training loss", "loss", "nats", f"{LOWER}, but only within one loss"),
}


def comparison(entity: str, project: str) -> workspaces.Workspace:
    """Return a workspace, not yet saved, that groups the runs of a W&B project by their loss."""
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="CPC losses compared",
        sections=[
            workspaces.Section(name=name, panels=list(map(_line_plot, plots)), is_open=True)
            for name, plots in SECTIONS.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis=AXIS, max_runs=50),
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Config("loss")]),
    )


def _line_plot(metrics: list[str]) -> panels.LinePlot:
    """Return a panel in which a line is the mean of a group of runs, and its band their range."""
    label = LABELS[metrics[0]]
    return panels.LinePlot(
        title=f"{label.title} ({label.direction})",
        x=AXIS,
        y=list(metrics),
        title_x="training steps",
        title_y=f"{label.quantity} ({label.unit})",
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
    )
