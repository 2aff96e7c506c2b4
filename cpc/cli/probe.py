"""Fit a linear classifier on a checkpoint's frozen features, beside its baselines."""

from argparse import Namespace
from pathlib import Path

from cpc.cli.parser import Parser, add_device_options, require_existing
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.data.files.column_options import add_table_options, chosen_titles
from cpc.data.files.titles import FACTS
from cpc.errors import InputError
from cpc.files import exists
from cpc.runs.results import read_result
from cpc.tasks.probe.catalogue import require_task_name, task_names


def main(argv: list[str]) -> None:
    """Run `cpc probe` with the arguments that follow the command's name."""
    options = _make_parser().parse_args(argv)
    import_trusted(options.trust)  # These modules may add tasks.
    _check_options(options)

    # These imports load torch, so --help and mistakes in the options do not wait for them.
    from cpc.cli.quiet import plain_lightning
    from cpc.hardware import keep_freed_memory
    from cpc.report.confusion import write_confusion
    from cpc.runs.launch import launched
    from cpc.tasks.probe.evaluator import ProbeRequest, make_evaluator
    from cpc.tasks.probe.reporting import probe_run
    from cpc.tasks.probe.settings import ProbeSettings
    from cpc.tasks.training.devices import Devices
    from cpc.threads import fit_threads_to_cores

    keep_freed_memory()
    fit_threads_to_cores()
    settings = ProbeSettings(
        task=options.task,
        features=options.features,
        alignment=options.alignment,
        hidden=options.hidden,
        sgd=options.sgd,
        seed=options.seed,
    )
    request = ProbeRequest(
        options.data,
        settings,
        Devices(
            accelerator=options.accelerator, devices=options.devices, num_nodes=options.num_nodes
        ),
        supervised_steps=options.supervised,
        trust=options.trust,
        column_titles=chosen_titles(options),
        tag_separator=options.tag_separator,
    )
    with plain_lightning():
        evaluator = make_evaluator(request)
        with launched(request.devices.trainer()):
            for run in options.runs:
                probe_run(
                    evaluator,
                    run,
                    out=options.out,
                    all_checkpoints=options.all_checkpoints,
                    skip_done=options.skip_done,
                    plot_confusion=write_confusion,
                )


def _make_parser() -> Parser:
    parser = Parser(prog="cpc probe", description=__doc__)
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="run directories, or checkpoints"
    )
    parser.add_argument(
        "--data", type=Path, required=True, help="prepared shards, or sentences with labels"
    )
    parser.add_argument(
        "--task",
        required=True,
        help=f"{', '.join(task_names())}; a label is the class of a file or sentence",
    )
    parser.add_argument(
        "--features", choices=["c", "z"], help="contexts (default for speech) or latents"
    )
    parser.add_argument(
        "--out", type=Path, help="the JSON result (default: under probes/ in a run directory)"
    )
    parser.add_argument(
        "--all_checkpoints", action="store_true", help="also probe a run's kept checkpoints"
    )
    parser.add_argument(
        "--skip_done", action="store_true", help="skip checkpoints that have this result already"
    )
    parser.add_argument(
        "--hidden", type=int, metavar="UNITS", help="give the classifier one hidden layer"
    )
    parser.add_argument(
        "--supervised", type=int, metavar="STEPS", help="also train the network on the labels"
    )
    parser.add_argument(
        "--alignment",
        choices=["centre", "start"],
        help="give a phone label to the frame nearest in time (default), or of the same number",
    )
    parser.add_argument(
        "--sgd",
        type=int,
        nargs="?",
        const=85_000,
        metavar="STEPS",
        help="for images, the paper's SGD schedule on fresh crops (85,000 steps unless given)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="for the dev split, random weights and shuffling"
    )
    add_trust_option(parser)
    add_device_options(parser, devices="1", devices_help="processes on each node (default 1)")
    add_table_options(parser, FACTS)
    return parser


def _check_options(options: Namespace) -> None:
    """Refuse what is wrong with the options before any checkpoint or data is read."""
    require_task_name(options.task)
    if options.seed < 0:
        raise InputError(f"--seed {options.seed} is negative; use 0 or more.")
    require_existing(options.runs, "a run of `cpc fit`, or a .ckpt file")
    require_existing([options.data], "a folder that `cpc prepare` finished, or labelled sentences")
    for run in options.runs:
        if options.all_checkpoints and not run.is_dir():
            raise InputError(f"--all_checkpoints needs a run directory, not {run}; give that.")
    if options.out and (len(options.runs) > 1 or options.all_checkpoints):
        raise InputError(
            "--out holds one result; leave it out, and each goes to its run's probes/."
        )
    if options.out and exists(options.out) and not read_result(options.out):
        raise InputError(f"--out {options.out} exists and is no probe result; name a new file.")
