"""What the metrics in metrics.csv are called in plots. The page and the W&B dashboard share it."""

from typing import NamedTuple

from cpc.bounds.rows import NWJ_CAP
from cpc.contrast.readout import ALPHA

HIGHER = "higher is better"
LOWER = "lower is better"
NEITHER = "neither higher nor lower is better"
FRACTION = "fraction"
"""The unit of a metric from 0 to 1. The page shows it in percent."""


class MetricLabel(NamedTuple):
    """The words that a plot of one metric needs.

    Attributes:
        title: What the plot shows.
        quantity: What its y axis measures.
        unit: The unit of the logged values.
        direction: Which way is better.
        explanation: A sentence or two for a reader who does not know the metric.
    """

    title: str
    quantity: str
    unit: str
    direction: str
    explanation: str = ""


BOUND_TITLES = {
    "infonce": "InfoNCE bound",
    "i_alpha": f"I_alpha bound, alpha {ALPHA}",
    "nwj": "NWJ bound",
}

# The page plots these over training, in this order.
TRAINING_METRICS = {
    **{
        f"mi/{name}/mean": MetricLabel(title, "mutual information", "nats", HIGHER)
        for name, title in BOUND_TITLES.items()
    },
    "online_probe/phone": MetricLabel(
        "Online probe, phones",
        "accuracy",
        FRACTION,
        HIGHER,
        "A quick linear classifier of phones on c. It shows the trend, but scores well below the "
        "full probe.",
    ),
    "online_probe/speaker": MetricLabel(
        "Online probe, speakers",
        "accuracy",
        FRACTION,
        HIGHER,
        "A quick linear classifier of speakers on c. It shows the trend, but scores well below "
        "the full probe.",
    ),
    "held_out/accuracy/mean": MetricLabel("Contrastive accuracy", "accuracy", FRACTION, HIGHER),
    "rankme/c": MetricLabel(
        "Effective rank of c",
        "RankMe",
        "dimensions",
        HIGHER,
        "How many dimensions the contexts use. A value near 1 means that they have collapsed.",
    ),
    "scores/beyond_cap": MetricLabel(
        f"Critic scores beyond ±{NWJ_CAP:g}",
        "share of scores",
        FRACTION,
        f"{LOWER}, for the NWJ loss only",
        "A critic score says how well a candidate latent fits a context. The NWJ loss flattens "
        "scores of this size, and so learns little from them.",
    ),
    "gradient_norm": MetricLabel(
        "Gradient norm",
        "L2 norm",
        "no unit",
        NEITHER,
        "It is measured on training batches, before clipping. Spikes suggest unstable training.",
    ),
}
