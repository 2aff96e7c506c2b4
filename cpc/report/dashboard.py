"""The W&B workspace that compares losses."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from cpc.contrast.readout import BOUNDS
from cpc.runs.wandb_session import AXIS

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
    "Lower bounds on mutual information, in nats": [
        [f"mi/{name}/mean", f"mi_ceiling/{name}"] for name in BOUNDS
    ],
    "Features and scores": [
        ["held_out/accuracy/mean"],
        ["rankme/c"],
        ["scores/min", "scores/max"],
        ["scores/beyond_cap"],
        ["gradient_norm"],
    ],
    "Speed, and each run's own objective": [
        ["windows_per_second"],
        ["data_wait_seconds"],
        ["loss"],
    ],
}


def comparison(entity: str, project: str) -> workspaces.Workspace:
    """Runs are grouped by loss: a line is the mean of a group, and its band the range."""

    def plot(names: list[str]) -> panels.LinePlot:
        grouping = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
        return panels.LinePlot(title=names[0], x=AXIS, y=list(names), **grouping)

    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="CPC losses compared",
        sections=[
            workspaces.Section(name=name, panels=list(map(plot, plots)), is_open=True)
            for name, plots in SECTIONS.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis=AXIS, max_runs=50),
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Config("loss")]),
    )
