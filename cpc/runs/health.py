"""Detects a run that ended without an error, but has nonetheless gone wrong."""

import math
import statistics

FINAL_FRACTION = 0.1  # The final loss is the mean over this last fraction of a run's steps.
CHANCE_MARGIN = 0.05  # In nats. A critic that knows nothing has a loss of 0, under every bound.
MIN_EFFECTIVE_RANK = 1.5  # Features whose effective rank (RankMe) is lower have collapsed.
NO_PREDICTIONS = "no episode was longer than one step, so CPC had nothing to predict"


def diagnose(rows: list[dict[str, float]], step: int) -> str | None:
    """Say what is wrong with a run at `step`, going by its `rows` of metrics, or return None.

    The answer completes a sentence that begins with the run's name.
    """
    final_rows = [row for row in rows if (1 - FINAL_FRACTION) * step <= row["step"] <= step]
    problems = []

    losses = [row["loss"] for row in final_rows if math.isfinite(row.get("loss", math.nan))]
    if losses:
        loss = statistics.fmean(losses)
        if loss > CHANCE_MARGIN:
            problems.append(f"is worse than chance (its loss is {loss:+.2f}, where chance is 0)")

    validations = [row for row in final_rows if "rankme/c" in row]
    if validations:
        rank, features = min((validations[-1][f"rankme/{name}"], name) for name in ("c", "z"))
        if rank < MIN_EFFECTIVE_RANK:
            problems.append(f"has collapsed (the effective rank of {features} is {rank:.2f})")

    return " and ".join(problems) or None
