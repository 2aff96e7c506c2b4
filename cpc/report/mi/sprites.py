"""Each latent of the InfoMax encoder against each factor of the sprites (Fig. 5)."""

from itertools import product

from cpc.report.drawing import colour, panels
from cpc.report.mi.finding import Cell, Finding
from cpc.tasks.mi.paper.infomax import Outcome

POINTS = 1500


def latents_against_factors(outcome: Outcome, source: str) -> Finding:
    means = ((outcome.means - outcome.means.mean(dim=0)) / outcome.spreads)[:POINTS]
    factors, reach = outcome.recoveries, 1.05 * float(means.abs().max())
    figure, axes = panels(means.shape[1] * len(factors), across=len(factors), height=1.6)
    cells = product(enumerate(means.T), enumerate(factors.items()))
    for panel, ((latent, values), (column, (name, found))) in zip(axes, cells, strict=True):
        shade = colour(int(latent == found.best_latent and found.from_best > 0.5))
        panel.scatter(outcome.classes[:POINTS, column], values, s=2, color=shade, alpha=0.3)
        panel.set(xticks=[], ylim=(-reach, reach), ylabel="" if column else f"latent {latent}")
        panel.set_title("" if latent else f"{name}, R² {found.from_all:.2f}")
    caption = (
        f"R-squared on held-out {source} sprites, by nearest-neighbour regression on the latents' "
        "means. The picture shows those in units of the encoder's own noise."
    )
    rows: list[list[Cell]] = [[name, *each] for name, each in factors.items()]
    header = ["Factor", "From all latents", "From the best one", "That latent"]
    return Finding("sprites", caption, header, rows, figure)
