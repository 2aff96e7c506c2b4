"""Renders the comparison as one page that needs no other file, no script and no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from cpc import __version__
from cpc.report import score_plots, validation_plots
from cpc.report.drawing import as_data_url, colour, styled
from cpc.report.formats import difference_text, score_text
from cpc.report.illustrations import illustrate
from cpc.report.probe_descriptions import describe_data
from cpc.report.study import Study
from cpc.report.table import ScoreTable


def render(study: Study, table: ScoreTable, *, data: Path | None, trust: Sequence[str]) -> str:
    """Return the HTML of the page, whose text and layout are in page.html.

    Args:
        study: The runs to compare.
        table: Their scores.
        data: The shards to illustrate the features on. None means each run's own.
        trust: The modules that checkpoints may import.
    """
    agents = [variant for variant in study.variants if variant.runs and variant.runs[0].environment]
    groups = validation_plots.comparable_groups(study)
    validated = [variant for group in groups for variant in group]
    negatives = {int(group[0].runs[0].last_validation["mi_negatives"]) for group in groups}

    # The style must also hold while the template saves the figures.
    with styled():
        return _template().render(
            study=study,
            table=table,
            negatives=sorted(negatives),
            logged_metrics=validation_plots.logged_metrics(validated).values(),
            learning_curves=score_plots.learning_curves(agents) if agents else None,
            probe_curves=score_plots.probes_over_training(study, table) if table.probes else None,
            bound_plots=[validation_plots.bounds_by_step_ahead(group) for group in groups],
            accuracy_plots=[validation_plots.accuracy_by_step_ahead(group) for group in groups],
            training_plots=[validation_plots.metrics_over_training(group) for group in groups],
            illustrations=illustrate(study, data, trust),
            version=__version__,
        )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cpc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        as_data_url=as_data_url,
        colour=colour,
        describe_data=describe_data,
        difference_text=difference_text,
        score_text=score_text,
    )
    return environment.get_template("page.html")
