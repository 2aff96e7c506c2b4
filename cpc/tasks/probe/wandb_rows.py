"""A probe's result as a row of a W&B run."""

import json
import zlib

from cpc.runs.results import Result, tag
from cpc.runs.wandb_log import WandbRunLogger
from cpc.tasks.probe.catalogue import unusual_settings
from cpc.tasks.probe.cautions import cautions
from cpc.tasks.probe.names import OTHER_SCORES, PAPER_SENTENCE_SETS, row_title


def send_results(wandb_logger: WandbRunLogger, results: list[Result]) -> None:
    """Send the results that W&B lacks, in order of step. The last one also gets its tables."""
    for result in results:
        name = result_name(result)
        if not wandb_logger.has_sent(name):
            row = result_row(result, with_tables=result is results[-1])
            wandb_logger.send_named_row(name, row, result["step"])


def retire_results(wandb_logger: WandbRunLogger, results: list[Result]) -> None:
    """Clear `results` from the summary, where they would look final after the run is extended."""
    for result in results:
        wandb_logger.clear_summary(result_row(result, with_tables=True))


def result_name(result: Result) -> str:
    """Return a name that two results share only if they hold the same scores."""
    content = json.dumps([result["protocol"], result["details"], cautions(result)], sort_keys=True)
    return f"probe-step{result['step']}-{zlib.crc32(content.encode()):08x}"


def result_row(result: Result, *, with_tables: bool = False) -> dict[str, object]:
    """Return what W&B logs for a result, under keys such as "probe/phone/cpc"."""
    prefix = _key_prefix(result)
    caution = " ".join(cautions(result))
    entries: dict[str, object] = {"caution": caution} if caution else {}
    entries |= _scores(result)
    if with_tables:
        entries |= _tables(result, caution, title=prefix)
    return {f"{prefix}/{key}": value for key, value in entries.items()}


def _key_prefix(result: Result) -> str:
    """Name a standard probe by its task, and any other by its protocol too, to keep them apart.

    A standard probe has the default settings. Its data is either the shards of pretraining, or
    all of the paper's sentence sets.
    """
    protocol = result["protocol"]
    prefix = f"probe/{protocol['task']}"
    if "metric" in protocol:
        prefix += "_" + protocol["metric"].replace(" ", "_")
    has_paper_sets = set(protocol.get("sets", ())) == set(PAPER_SENTENCE_SETS)
    has_standard_data = result["pretrained_on_these_shards"] or has_paper_sets
    if unusual_settings(protocol) or not has_standard_data:
        prefix += f"-{tag(protocol)}"
    return prefix


def _scores(result: Result) -> dict[str, object]:
    rows = result["details"]
    scores = {name: row["accuracy"] for name, row in rows.items()}
    if "interval" in result:  # The oldest results have none.
        scores["interval/low"], scores["interval/high"] = result["interval"]
    for key in OTHER_SCORES.keys() & rows["cpc"].keys():
        scores |= {f"{key}/{name}": row[key] for name, row in rows.items() if key in row}
    return scores


def _tables(result: Result, caution: str, *, title: str) -> dict[str, object]:
    """Return a table and a bar chart of CPC and its baselines, and a table of the classes."""
    import wandb  # It is slow to import, and most runs do not use it.

    table = wandb.Table(["features", "accuracy", "dev accuracy", "caution"])
    for name, row in result["details"].items():
        row_caution = caution if name == "cpc" else ""
        table.add_data(row_title(name), row["accuracy"], row["dev_accuracy"], row_caution)
    classes = [
        [name, scores["accuracy"], scores["count"]] for name, scores in result["per_class"].items()
    ]
    return {
        "table": table,
        "bars": wandb.plot.bar(table, "features", "accuracy", title=title),
        "classes": wandb.Table(["class", "accuracy", "count"], classes),
    }
