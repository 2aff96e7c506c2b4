"""The cautions that must go with a probe's score: leaks, and runs that went wrong."""

from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import task_of


def overlap_note(result: Result) -> str:
    """Return a sentence that says how many of the test files pretraining saw."""
    seen = result["test_files_seen_in_pretraining"]
    if seen is None:
        return "Pretraining kept no record of its files, so it may have seen these test files."
    how_many = f"{seen:,}" if seen else "none"
    return f"Pretraining saw {how_many} of the {result['protocol']['files']['test']:,} test files."


def split_notes(result: Result) -> list[str]:
    """Return a sentence for each thing that the probe's training files share with its test."""
    templates = {
        "test_speakers_in_train": "The probe was trained on other files of {:,} test speakers.",
        "test_files_copied_in_train": "{:,} test files are copies of the probe's training files.",
        "test_files_related_to_train": (
            "{:,} test files share a group or a recording with training files."
        ),
    }
    return [template.format(result[key]) for key, template in templates.items() if result.get(key)]


def leak_cautions(result: Result) -> list[str]:
    """Return a sentence for each way in which the test data may have leaked into the score."""
    notes = []
    # None means that the count is unknown, which calls for a caution too.
    if result.get("test_files_seen_in_pretraining", 0) != 0:
        notes.append(overlap_note(result))
    # Phones and speakers are exempt, since the paper's own split shares its speakers.
    if task_of(result["protocol"]).label_kind == "label":
        notes += split_notes(result)
    return notes


def cautions(result: Result) -> list[str]:
    """Return all the sentences that must be shown wherever the result's score is."""
    notes = leak_cautions(result)
    if "warning" in result:
        notes.append(f"The run {result['warning']}.")
    return notes
