"""The rows and scores of a probe's result, and what they are called in tables."""

MAJORITY = "majority"
MEAN_AVERAGE_PRECISION = "mean average precision"
NETWORK_ROWS = ("cpc", "random", "supervised")
"""The rows that depend on the checkpoint's network. Every other row is the same for any network."""
PAPER_SENTENCE_SETS = ("MR", "CR", "Subj", "MPQA", "TREC")
"""The paper's sentence classification benchmarks. A row has a score for each that was probed."""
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
    **{name: name for name in PAPER_SENTENCE_SETS},
}


def row_title(name: str) -> str:
    """Return the title of the row that a result stores under `name`."""
    return _ROW_TITLES.get(name, name)
