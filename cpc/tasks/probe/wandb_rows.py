"""A probe's result as a row of a W&B run."""

import json
import zlib

from cpc.runs.results import Result, tag
from cpc.runs.wandb_log import Mirror
from cpc.tasks.probe.catalogue import unusual_settings
from cpc.tasks.probe.cautions import cautions
from cpc.tasks.probe.names import OTHER_SCORES, row_title


def send_results(mirror: Mirror, results: list[Result]) -> None:
    """Send the results that W&B lacks, in order of step. The last one also gets its tables."""
    for result in results:
        name = result_name(result)
        if not mirror.has_sent(name):
            row = result_row(result, with_tables=result is results[-1])
            mirror.send_named_row(name, row, result["step"])


def retire_results(mirror: Mirror, results: list[Result]) -> None:
    """Clear `results` from the summary, where they would pass for those of a longer run's end."""
    for result in results:
        mirror.clear_summary(result_row(result, with_tables=True))


def result_name(result: Result) -> str:
    """A name that two results share only if they hold the same figures."""
    content = json.dumps([result["protocol"], result["details"], cautions(result)], sort_keys=True)
    return f"probe-step{result['step']}-{zlib.crc32(content.encode()):08x}"


def result_row(result: Result, *, with_tables: bool = False) -> dict[str, object]:
    import wandb

    protocol, details = result["protocol"], result["details"]
    is_usual = not unusual_settings(protocol)
    is_usual &= bool(result["pretrained_on_these_shards"]) or len(protocol.get("sets", ())) == 5
    task = protocol["task"] + ("_mean_average_precision" if "metric" in protocol else "")
    prefix = f"probe/{task}" + ("" if is_usual else f"-{tag(protocol)}")
    caution = " ".join(cautions(result))
    row: dict[str, object] = {f"{prefix}/caution": caution} if caution else {}
    row |= {f"{prefix}/{name}": scores["accuracy"] for name, scores in details.items()}
    if "interval" in result:
        row[f"{prefix}/interval/low"], row[f"{prefix}/interval/high"] = result["interval"]
    for key in OTHER_SCORES.keys() & details["cpc"].keys():
        row |= {f"{prefix}/{key}/{name}": own[key] for name, own in details.items() if key in own}
    if with_tables:
        table = wandb.Table(["features", "accuracy", "dev accuracy", "caution"])
        for name, scores in details.items():
            own_caution = caution if name == "cpc" else ""
            table.add_data(row_title(name), scores["accuracy"], scores["dev_accuracy"], own_caution)
        row[f"{prefix}/table"] = table
        row[f"{prefix}/bars"] = wandb.plot.bar(table, "features", "accuracy", title=prefix)
        classes = [[name, e["accuracy"], e["count"]] for name, e in result["per_class"].items()]
        row[f"{prefix}/classes"] = wandb.Table(["class", "accuracy", "count"], classes)
    return row
