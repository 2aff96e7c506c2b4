"""Plots each latent of the InfoMax encoder against each factor of the sprites (Fig. 5)."""

from matplotlib.figure import Figure

from cpc.report.drawing import colour, panels
from cpc.report.mi.result_table import Cell, ResultTable
from cpc.tasks.mi.paper.infomax import InfoMaxResult

PLOTTED_SPRITES = 1500
HIGHLIGHT_R_SQUARED = 0.5  # A factor's best latent gets another colour if it scores above this.


def latents_against_factors(result: InfoMaxResult, source: str) -> ResultTable:
    """Tabulate how well the latents predict each factor. The caption names the sprites' source."""
    caption = (
        f"R-squared on held-out {source} sprites, by nearest-neighbour regression on the latents' "
        "means. The picture shows those in units of the encoder's own noise."
    )
    header = ["Factor", "From all latents", "From the best one", "That latent"]
    rows: list[list[Cell]] = [
        [factor, score.from_all, score.from_best, score.best_latent]
        for factor, score in result.scores.items()
    ]
    return ResultTable("sprites", caption, header, rows, _plot(result))


def _plot(result: InfoMaxResult) -> Figure:
    """Draw a grid of scatter plots, with a row for each latent and a column for each factor."""
    means = ((result.means - result.means.mean(dim=0)) / result.sigmas)[:PLOTTED_SPRITES]
    classes = result.classes[:PLOTTED_SPRITES]
    limit = 1.05 * float(means.abs().max())
    columns = len(result.scores)
    figure, axes = panels(means.shape[1] * columns, across=columns, height=1.6)
    for latent, values in enumerate(means.T):
        for column, (factor, score) in enumerate(result.scores.items()):
            panel = axes[latent * columns + column]
            is_highlighted = latent == score.best_latent and score.from_best > HIGHLIGHT_R_SQUARED
            shade = colour(1 if is_highlighted else 0)
            panel.scatter(classes[:, column], values, s=2, color=shade, alpha=0.3)
            panel.set(xticks=[], ylim=(-limit, limit))
            if column == 0:
                panel.set_ylabel(f"latent {latent}")
            if latent == 0:
                panel.set_title(f"{factor}, R² {score.from_all:.2f}")
    return figure
