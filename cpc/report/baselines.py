"""Collects the baselines that probe results hold beside the score of CPC."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from cpc.report.columns import ProbeColumn
from cpc.report.study import Study, Variant
from cpc.runs.results import Result
from cpc.tasks.probe.names import MAJORITY, NETWORK_ROWS, row_title

DESCRIPTIONS = {
    "random": "The same network, untrained. Pretraining has helped only if a variant beats it.",
    "supervised": "The same network, trained on the labels instead of with CPC.",
    "mfcc": "Mel-frequency cepstral coefficients, the classic hand-made features of audio.",
    "pixels": "The raw pixels of the image's central square, scaled to 16 by 16.",
    "tfidf": "Counts of words, weighted by how rare the words are.",
    MAJORITY: "Ignores the input, and always predicts the most common training class or tags.",
}


class Baseline(NamedTuple):
    """The scores of one baseline.

    Attributes:
        name: The name that results store it under, such as "mfcc".
        label: Its name in the table.
        percents: Its score in each column that has one, by the column's title.
    """

    name: str
    label: str
    percents: dict[str, float]


def find_baselines(study: Study, columns: list[ProbeColumn]) -> list[Baseline]:
    """Return the baselines of all results in `columns`.

    Random weights and supervised training depend on the network. If there are several networks,
    each gets its own rows, which are named after the first variant that uses it.
    """
    first_variants: dict[str, str] = {}  # The label of each network's first variant.
    found: dict[tuple[str, str], Baseline] = {}
    for variant, column, result in _all_results(study, columns):
        first_variant = first_variants.setdefault(json.dumps(result["network"]), variant.label)
        for name in result["baselines"]:
            details = result["details"][name]
            if column.score not in details:
                continue
            label = row_title(name)
            if details.get("steps"):
                label += f", {details['steps']:,} steps"
            owner = first_variant if name in NETWORK_ROWS else ""
            baseline = found.setdefault((label, owner), Baseline(name, label, {}))
            baseline.percents[column.title] = column.percent(result, name)

    if len(first_variants) == 1:
        return list(found.values())
    return [
        baseline._replace(label=f"{label} of {owner}") if owner else baseline
        for (label, owner), baseline in found.items()
    ]


def describe_baselines(baselines: list[Baseline]) -> dict[str, str]:
    """Return a line on each kind of baseline, by its title. A user's own kind has none."""
    names = [baseline.name for baseline in baselines]
    return {row_title(name): DESCRIPTIONS[name] for name in names if name in DESCRIPTIONS}


def _all_results(
    study: Study, columns: list[ProbeColumn]
) -> Iterator[tuple[Variant, ProbeColumn, Result]]:
    for variant in study.variants:
        for column in columns:
            for run in variant.runs:
                for result in column.results(run).values():
                    yield variant, column, result
