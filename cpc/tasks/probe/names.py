"""The rows and scores of a probe's result, and what they are called in tables."""

MAJORITY = "majority"
MEAN_AVERAGE_PRECISION = "mean average precision"
NETWORK_ROWS = ("cpc", "random", "supervised")  # Every other row is the same for any network.
_ROW_TITLES = {
    "cpc": "CPC",
    "random": "random weights",
    "mfcc": "MFCC",
    "tfidf": "TF-IDF",
    MAJORITY: "majority class",
}
# The scores that a row may have beside its accuracy, with their titles.
OTHER_SCORES = {
    "balanced_accuracy": "balanced",
    "top5_accuracy": "top-5",
    "neighbour_accuracy": "neighbours",
    "nearby_accuracy": "nearby rivals",
    **{name: name for name in ("MR", "CR", "Subj", "MPQA", "TREC")},
}


def row_title(name: str) -> str:
    """Return the title of the row that a result stores under `name`."""
    return _ROW_TITLES.get(name, name)
