"""Fit a linear classifier on a checkpoint's frozen features, beside random weights and MFCCs."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from cpc.cli.parser import Parser
from cpc.errors import InputError

ROW_NAMES = {"cpc": "CPC", "random": "random weights", "mfcc": "MFCC", "supervised": "supervised"}


def main(argv: list[str]) -> None:
    parser = Parser(prog="cpc probe", description=__doc__)
    add = parser.add_argument
    add("run", type=Path, help="a run directory, or a checkpoint")
    add("--data", type=Path, required=True, help="a folder written by `cpc prepare`")
    add("--task", choices=["phone", "speaker"], required=True, help="what to tell from each frame")
    add("--features", choices=["c", "z"], default="c", help="contexts (default) or latents")
    add("--out", type=Path, help="the JSON result (default: under probes/ in a run directory)")
    add("--hidden", type=int, metavar="UNITS", help="give the classifier one hidden layer")
    add("--supervised", type=int, metavar="STEPS", help="also train the network on the labels")
    add(
        "--alignment",
        choices=["centre", "start"],
        default="centre",
        help="give a phone label to the frame nearest in time (default), or of the same number",
    )
    add("--seed", type=int, default=0, help="for the dev split, random weights and shuffling")
    add(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let the checkpoint import it",
    )
    add("--trainer.accelerator", dest="accelerator", default="auto", help="cpu or gpu")
    add("--trainer.devices", dest="devices", default="1", help="processes on each node (default 1)")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes (default 1)")
    options = parser.parse_args(argv)
    if options.seed < 0:
        raise InputError(f"--seed {options.seed} is negative; use 0 or more.")
    if options.out and options.out.exists() and not _is_result(options.out):
        raise InputError(f"--out {options.out} exists and is no probe result; name a new file.")

    from cpc import ranks
    from cpc.cli.quiet import plain_lightning
    from cpc.data.shards import Shards
    from cpc.hardware import keep_freed_memory
    from cpc.runs.checkpoint import Checkpoint
    from cpc.runs.launch import launched
    from cpc.tasks.probe import Machine, Protocol, evaluate

    keep_freed_memory()
    protocol = Protocol(
        task=options.task,
        features=options.features,
        alignment=options.alignment,
        hidden=options.hidden,
        seed=options.seed,
    )
    devices = int(options.devices) if options.devices.isdecimal() else options.devices
    machine = Machine(accelerator=options.accelerator, devices=devices, num_nodes=options.num_nodes)
    shards = Shards(options.data)
    with plain_lightning(), launched(machine.trainer()):
        result = evaluate(
            ranks.from_first(lambda: Checkpoint.read(options.run)),  # A live run may save anew.
            shards,
            protocol,
            supervised_steps=options.supervised,
            trust=options.trust,
            machine=machine,
        )
        ranks.from_first(lambda: _report(result, options.out or _default_out(options.run, result)))


def _report(result: dict[str, Any], out: Path | None) -> None:
    from cpc.runs.files import replacing

    print(_table(result))
    if out:
        with replacing(out) as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")
        print(f"Wrote {out}")


def _is_result(path: Path) -> bool:
    try:
        return "protocol" in dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _table(result: dict[str, Any]) -> str:
    protocol = result["protocol"]
    kind = f"{protocol['hidden']} hidden units" if protocol["hidden"] else "linear"
    title = (
        f"{protocol['task'].capitalize()} accuracy per frame, {protocol['classes']} classes "
        f"({kind}, on {protocol['features']}, step {result['step']:,})"
    )
    rows = [
        f"  {ROW_NAMES[name]:<16}{row['accuracy']:>7.1%}{row['dev_accuracy']:>8.1%}"
        for name, row in result["details"].items()
    ]
    if result["pretrained_on_these_shards"] is False:
        rows.append("Pretraining used other shards, which may have held these test files.")
    return "\n".join([title, f"  {'':<16}{'test':>7}{'dev':>8}", *rows])


def _default_out(run: Path, result: dict[str, Any]) -> Path | None:
    """A name that differs whenever the step, the data or the protocol does."""
    if not run.is_dir() or not os.access(run, os.W_OK):
        return None
    protocol = result["protocol"]
    supervised_steps = result["details"].get("supervised", {}).get("steps")
    tag = zlib.crc32(json.dumps([protocol, supervised_steps]).encode())
    name = f"{protocol['task']}-{protocol['features']}-step{result['step']}-{tag:08x}.json"
    return run / "probes" / name
