"""The cautions that must go with a probe's score: leaks, and runs that went wrong."""

from cpc.runs.results import Result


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
