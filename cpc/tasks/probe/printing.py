"""Prints a probe's result as a table, with notes on how far to trust it."""

from statistics import fmean
from typing import Any

from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import task_of
from cpc.tasks.probe.cautions import overlap_note, split_notes
from cpc.tasks.probe.names import OTHER_SCORES, row_title
from cpc.tasks.probe.result import ResultRow

MAX_CLASSES_SHOWN = 12
"""If there are more classes than this, only the best and the worst are printed."""
_MAIN_SCORES = {"accuracy": "test", "interval": "95% interval", "dev_accuracy": "dev"}


def print_result(result: Result) -> None:
    """Print a heading, the scores of CPC and each baseline, and the notes that go with them."""
    print(_heading(result["protocol"], result["step"]))
    for line in *_table(result["details"]), *_notes(result):
        print(line)


def _heading(protocol: dict[str, Any], step: int) -> str:
    template = task_of(protocol).heading
    if template is not None:
        return template.format_map(protocol | {"chance": 1 / protocol["classes"], "step": step})

    classifier = f"{protocol['hidden']} hidden units" if protocol.get("hidden") else "linear"
    if protocol.get("sgd"):
        classifier += f", {protocol['sgd']:,} steps of SGD"
    num_sets = len(protocol.get("sets", ()))
    scope = f"mean of {num_sets} sets" if num_sets > 1 else f"{protocol['classes']} classes"
    if "folds" in protocol:
        scope += f", {protocol['folds']} folds"
    return (
        f"{protocol['task'].capitalize()} {protocol.get('metric', 'accuracy')} per "
        f"{protocol['unit']}, {scope} ({classifier}, on {protocol['features']}, step {step:,})"
    )


def _table(rows: dict[str, ResultRow]) -> list[str]:
    """Return the lines of a table with a column for each score that CPC's row has."""
    titles = {
        key: title.rjust(len("100.0%"))
        for key, title in (_MAIN_SCORES | OTHER_SCORES).items()
        if key in rows["cpc"]
    }
    lines = [_table_line("", list(titles.values()))]
    for name, row in rows.items():
        cells = [_percentage(row.get(key)).rjust(len(title)) for key, title in titles.items()]
        lines.append(_table_line(row_title(name), cells))
    return lines


def _table_line(title: str, cells: list[str]) -> str:
    return "  ".join([f"  {title:<15}", *cells]).rstrip()


def _notes(result: Result) -> list[str]:
    notes = []
    if result.get("split"):
        notes.append(f"Split: {result['split']}.")
    for kind, count in result["interval_over"].items():
        notes.append(f"The intervals are over {count:,} test {kind}.")
    fold_scores = result["details"]["cpc"].get("fold_accuracies")
    if fold_scores:
        listed = ", ".join(map(_percentage, fold_scores))
        notes.append(f"By fold: {listed}; their mean is {fmean(fold_scores):.1%}")
    if result["per_class"]:
        notes.append(f"By class: {_ranked_classes(result['per_class'])}")
    if "test_files_seen_in_pretraining" in result:
        notes.append(overlap_note(result))
    notes += split_notes(result)
    if "warning" in result:
        notes.append(f"Warning: the run {result['warning']}.")
    return notes


def _ranked_classes(per_class: dict[str, Any]) -> str:
    """List the classes with their scores, from the best to the worst."""
    names = sorted(per_class, key=lambda name: -per_class[name]["accuracy"])
    entries = [f"{name} {per_class[name]['accuracy']:.0%}" for name in names]
    if len(entries) > MAX_CLASSES_SHOWN:
        half = MAX_CLASSES_SHOWN // 2
        entries = [*entries[:half], "...", *entries[-half:]]
    return ", ".join(entries)


def _percentage(value: float | list[float] | None) -> str:
    """Format a score, an interval, or the blank for a score that a row lacks."""
    if isinstance(value, list):
        return f"{100 * value[0]:.1f} to {100 * value[1]:.1f}"
    return "" if value is None else f"{value:.1%}"
