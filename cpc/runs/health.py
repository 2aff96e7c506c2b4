"""Whether a run that ended without an error has nonetheless gone wrong."""

import math
import statistics

LAST_SHARE = 0.1  # The part of a run over which its final loss is averaged.
CHANCE_MARGIN = 0.05  # In nats. A critic that knows nothing has a loss of 0, under every bound.
LEAST_RANK = 1.5
NO_PREDICTIONS = "no episode was longer than one step, so CPC had nothing to predict"


def diagnose(rows: list[dict[str, float]], step: int) -> str | None:
    """Say what is wrong with a run at `step`, going by its `rows` of metrics, if anything is."""
    late = [row for row in rows if (1 - LAST_SHARE) * step <= row["step"] <= step]
    problems = []
    losses = [row["loss"] for row in late if math.isfinite(row.get("loss", math.nan))]
    if losses and (loss := statistics.fmean(losses)) > CHANCE_MARGIN:
        problems.append(f"is worse than chance (its loss is {loss:+.2f}, where chance is 0)")
    measured = [row for row in late if "rankme/c" in row]
    if measured:
        rank, features = min((measured[-1][f"rankme/{name}"], name) for name in "cz")
        if rank < LEAST_RANK:
            problems.append(f"has collapsed (the effective rank of {features} is {rank:.2f})")
    return " and ".join(problems) or None
