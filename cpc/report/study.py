"""Groups runs into variants. The runs of a variant differ in nothing but their seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cpc.contrast import LOSSES
from cpc.report.run import NO_CPC, Run, read_runs
from cpc.report.variant_labels import variant_label


@dataclass(frozen=True)
class Variant:
    """The runs that share all their settings. A variant is one row of the table.

    Attributes:
        number: Its index in the study, which decides its colour in every plot.
        label: Its name in tables and legends.
        settings: The settings of its runs, by dotted name.
        runs: The runs that did not fail, one for each seed, in order of seed.
        failed: The runs that failed.
    """

    number: int
    label: str
    settings: dict[str, str]
    runs: list[Run]
    failed: list[Run]


@dataclass(frozen=True)
class Study:
    """All the runs of one comparison.

    Attributes:
        variants: The variants, in the order of the table's rows.
        differing: The names of the settings in which the variants differ.
        notes: A sentence on each run that is left out of the means.
    """

    variants: list[Variant]
    differing: list[str]
    notes: list[str]

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Study":
        """Read and group the runs at `paths`, which are run directories or folders of them."""
        groups, notes = _group_by_settings(read_runs(paths))
        groups.sort(key=lambda runs: (runs[0].environment, _loss_order(runs[0])))
        differing = _differing_names([runs[0].settings for runs in groups])

        variants: list[Variant] = []
        for number, runs in enumerate(groups):
            label = variant_label(runs[0], differing)
            if any(label == earlier.label for earlier in variants):
                label += f" ({number + 1})"
            sound = [run for run in runs if not run.failure]
            failed = [run for run in runs if run.failure]
            variants.append(Variant(number, label, runs[0].settings, sound, failed))
            notes += [f"{run.name} failed, and counts in no mean: {run.failure}" for run in failed]
        return cls(variants, differing, notes)

    @property
    def runs(self) -> list[Run]:
        """The runs of all variants, except those that failed."""
        return [run for variant in self.variants for run in variant.runs]


def _group_by_settings(runs: list[Run]) -> tuple[list[list[Run]], list[str]]:
    """Return the runs of each variant in order of seed, and a note on each repeated run."""
    groups: dict[str, dict[int, Run]] = defaultdict(dict)
    notes = []
    for run in runs:
        by_seed = groups[json.dumps(run.settings, sort_keys=True)]
        first = by_seed.setdefault(run.seed, run)
        if first.path.resolve() != run.path.resolve():
            notes.append(f"{run.name} repeats the settings and seed of {first.name}; left out.")
    return [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in groups.values()], notes


def _differing_names(all_settings: list[dict[str, str]]) -> list[str]:
    names = dict.fromkeys(name for settings in all_settings for name in settings)
    return [name for name in names if len({settings.get(name) for settings in all_settings}) > 1]


def _loss_order(run: Run) -> int:
    """Put agents without CPC first, then the known losses in order, and then any other."""
    order = [NO_CPC, *LOSSES]
    return order.index(run.loss) if run.loss in order else len(order)
