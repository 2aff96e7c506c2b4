"""Says in words what a probe's score measures, for a reader who does not know the probe."""

from typing import Any

from cpc.tasks.probe.names import OTHER_SCORES

MAIN_SCORE = "accuracy"
"""The key of a result's main score. It holds the protocol's `metric`, if that names one."""

FEATURES = {"c": "contexts c", "z": "latents z"}
TARGETS = {"phone": "phone (speech sound)", "speaker": "speaker"}
OTHER_SCORE_DESCRIPTIONS = {
    "balanced_accuracy": "Balanced accuracy, which is the mean of the accuracies of the classes.",
    "top5_accuracy": "How often the true class is among the five most likely ones.",
    "neighbour_accuracy": "The accuracy of a k-nearest-neighbour classifier on the same features.",
    "nearby_accuracy": "The same task, with the sentences after the right one as the wrong ones.",
    "MR": "Accuracy on the MR set: the sentiment of film reviews.",
    "CR": "Accuracy on the CR set: the sentiment of product reviews.",
    "Subj": "Accuracy on the Subj set: whether a sentence is subjective.",
    "MPQA": "Accuracy on the MPQA set: the polarity of opinions.",
    "TREC": "Accuracy on the TREC set: the type of a question.",
}


def describe_score(protocol: dict[str, Any], score: str) -> str:
    """Return a few sentences on the score that results with `protocol` store under `score`."""
    if score != MAIN_SCORE:
        return OTHER_SCORE_DESCRIPTIONS.get(score, f"Test accuracy ({OTHER_SCORES[score]}).")
    if protocol["task"] == "next":
        return (
            f"How often the model picks the next sentence of a test book from "
            f"{protocol['classes']} candidates. Chance is {1 / protocol['classes']:.1%}. "
            "The baselines pick the candidate that is most like the sentences before it."
        )

    sets = list(protocol.get("sets", ()))
    if "metric" in protocol:
        measured = f"Test {protocol['metric']} over {protocol['classes']:,} tags"
    elif len(sets) > 1:
        measured = f"Test accuracy per {protocol['unit']}, averaged over the sets {', '.join(sets)}"
    else:
        measured = f"Test accuracy per {protocol['unit']}, with {protocol['classes']:,} classes"
    features = FEATURES.get(protocol["features"], "features")
    target = "tags" if "metric" in protocol else TARGETS.get(protocol["task"], "class")
    return f"{measured}. {_classifier(protocol)} predicts the {target} from the frozen {features}."


def describe_data(protocol: dict[str, Any]) -> str:
    """Return a sentence on the size of a probe's data, with the checksum that identifies it."""
    parts = [f"{count:,} {split} files" for split, count in protocol.get("files", {}).items()]
    for name, about in protocol.get("sets", {}).items():
        parts.append(f"{name} with {about['sentences']:,} sentences ({about['scheme']})")
    return ", ".join([*parts, f"data checksum {protocol['data_crc32']:08x}."])


def _classifier(protocol: dict[str, Any]) -> str:
    if protocol.get("hidden"):
        return f"A classifier with {protocol['hidden']:,} hidden units"
    if "hidden" in protocol or "sets" in protocol:
        return "A linear classifier"
    return "The probe"  # A user's own probe may be anything.
