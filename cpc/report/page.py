"""The comparison as one page that needs no other file, no script and no network."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from cpc import __version__
from cpc.report import plots, returns
from cpc.report.drawing import as_svg, colour, styled
from cpc.report.formats import difference_text, score_text
from cpc.report.neighbours import patch_galleries
from cpc.report.speakers import speaker_maps
from cpc.report.study import Study
from cpc.report.table import Table

DRAWINGS = {"bounds": plots.bounds, "accuracy": plots.accuracy, "training": plots.training}


def render(study: Study, table: Table, *, data: Path | None, trust: Sequence[str]) -> str:
    # Held-out figures share a plot only if they come from the same batches.
    groups: dict[str, plots.Numbered] = defaultdict(list)
    for number, variant in enumerate(study.variants):
        if runs := list(filter(plots.was_measured, variant.runs)):
            groups[runs[0].yardstick].append((number, replace(variant, runs=runs)))
    trained = [each for each in study.variants if each.runs]
    images, speech, agents = (
        [each for each in trained if each.runs[0].modality == modality]
        for modality in ("images", "audio", "episodes")
    )
    with styled():
        probes = as_svg(plots.probes(study, table)) if table.probes else None
        curves = as_svg(returns.curves(study), legend=False) if agents else None
        held_out = {
            name: [as_svg(draw(group)) for group in groups.values()]
            for name, draw in DRAWINGS.items()
        }
        figure, map_notes = speaker_maps(speech, data, trust)
        maps = as_svg(figure) if figure else None
        figure, gallery_notes = patch_galleries(images, data, trust)
        galleries = as_svg(figure) if figure else None
    negatives = {
        int(row["mi_negatives"])
        for group in groups.values()
        for row in group[0][1].runs[0].rows
        if "mi_negatives" in row
    }
    footnotes = [f"Note {number}. {text}" for text, number in table.footnotes.items()]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cpc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        study=study,
        table=table,
        notes=footnotes + study.notes + table.notes,
        map_notes=map_notes,
        probes=probes,
        curves=curves,
        held_out=held_out,
        negatives=" or ".join(map(str, sorted(negatives))),
        maps=maps,
        galleries=galleries,
        gallery_notes=gallery_notes,
        images=bool(images),
        speech=bool(speech),
        colour=colour,
        score_text=score_text,
        difference_text=difference_text,
        version=__version__,
    )
