"""Probe results, as a run directory keeps them."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cpc.errors import InputError
from cpc.files import replacing
from cpc.runs.files import PROBES

VERSION = 2
TASKS = ("phone", "speaker", "label", "next")
MAJORITY, MEAN_AVERAGE_PRECISION = "majority", "mean average precision"
# These rows need no network.
PLAIN_ROWS = {"mfcc": "MFCC", "pixels": "pixels", "tfidf": "TF-IDF", MAJORITY: "majority class"}
ROW_NAMES = {"cpc": "CPC", "random": "random weights", "supervised": "supervised"} | PLAIN_ROWS
OTHER_SCORES = {
    "balanced_accuracy": "balanced",
    "top5_accuracy": "top-5",
    "neighbour_accuracy": "neighbours",
    "nearby_accuracy": "nearby rivals",
    **{name: name for name in ("MR", "CR", "Subj", "MPQA", "TREC")},
}
Result = dict[str, Any]


def usual(unit: str) -> dict[str, Any]:
    """The choices that apply where each `unit` has a label, with their defaults."""
    choices: dict[str, dict[str, Any]] = {
        "frame": {"features": "c", "alignment": "centre", "hidden": None},
        "file": {"features": "c", "hidden": None},
        "image": {"features": "z", "hidden": None, "sgd": None},
        "sentence": {"features": "z"},
        "prediction": {"features": "c"},
    }
    return choices[unit] | {"seed": 0}


def title(protocol: dict[str, Any]) -> str:
    special = {"sentence": "Sentence classes", "prediction": "Next sentence"}
    name = special.get(protocol["unit"], f"{protocol['task'].capitalize()}s")
    return f"{name}, {protocol['metric']}" if "metric" in protocol else name


def by_class(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> dict[str, Any]:
    """The figures of each class that the test has, from counts of true and chosen classes."""
    chosen: dict[str, dict[str, int]] = {}
    for (true, guess), count in sorted(pairs.items()):
        chosen.setdefault(names[true], {})[names[guess]] = count
    totals = {name: sum(counts.values()) for name, counts in chosen.items()}
    return {
        name: {"accuracy": own.get(name, 0) / totals[name], "count": totals[name], "taken_for": own}
        for name, own in chosen.items()
    }


def overlap_note(result: Result) -> str:
    """Whether pretraining saw the test files."""
    seen, files = result["test_files_seen_in_pretraining"], result["protocol"]["files"]["test"]
    if seen is None:
        return "Pretraining kept no record of its files, so it may have seen these test files."
    return f"Pretraining saw {f'{seen:,}' if seen else 'none'} of the {files:,} test files."


def may_have_seen_test(result: Result) -> bool:
    return bool(result.get("test_files_seen_in_pretraining", 0) != 0)


def split_notes(result: Result) -> list[str]:
    """What the probe's training files share with its test files."""
    notes = []
    if speakers := result.get("test_speakers_in_train"):
        notes.append(f"The probe was trained on other files of {speakers:,} test speakers.")
    if copies := result.get("test_files_copied_in_train"):
        notes.append(f"{copies:,} test files are copies of the probe's training files.")
    if related := result.get("test_files_related_to_train"):
        notes.append(f"{related:,} test files share a group or a recording with training files.")
    return notes


def leak_cautions(result: Result) -> list[str]:
    """Phones are left out where the split is concerned, as the paper's own shares its speakers."""
    found = [overlap_note(result)] if may_have_seen_test(result) else []
    return found + (split_notes(result) if result["protocol"]["task"] == "label" else [])


def cautions(result: Result) -> list[str]:
    """The sentences that must go wherever the result's figure goes."""
    found = leak_cautions(result)
    if "warning" in result:
        found.append(f"The run {result['warning']}.")
    return found


def tag(protocol: dict[str, Any], supervised_steps: int | None = None) -> str:
    return f"{zlib.crc32(json.dumps([protocol, supervised_steps]).encode()):08x}"


def result_path(
    run_dir: Path, protocol: dict[str, Any], step: int, supervised_steps: int | None
) -> Path:
    """A name that differs whenever the step, the data or the protocol does."""
    kind = f"{protocol['task']}-{protocol['features']}"
    return run_dir / PROBES / f"{kind}-step{step}-{tag(protocol, supervised_steps)}.json"


def write_result(path: Path, result: Result) -> None:
    with replacing(path) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")


def read_result(path: Path) -> Result | None:
    """None if `path` is no probe result."""
    try:
        result: Result = json.loads(path.read_bytes())
        version, _ = result["version"], result["protocol"]
    except (OSError, ValueError, TypeError, KeyError):
        return None
    if version != VERSION:
        raise InputError(f"{path} has format version {version}, not {VERSION}; upgrade or move it.")
    return result


def results_of(run_dir: Path, run_id: str) -> list[Result]:
    """Those of this run, wherever in its directory `--out` put them."""
    paths = sorted([*run_dir.glob("*.json"), *run_dir.glob(f"{PROBES}/*.json")])
    return [each for each in map(read_result, paths) if each and each.get("run_id") == run_id]
