"""Pretrain a grid of losses, settings and seeds, then probe and compare the runs.

Options that are not listed here go to each `cpc fit`. Run it again to finish what is left.
"""

from argparse import Namespace
from pathlib import Path

from cpc.cli import bundled
from cpc.cli.parser import Parser
from cpc.cli.trust import add_trust_option, import_trusted
from cpc.errors import require_positive
from cpc.tasks.probe.catalogue import require_task_name, task_names


def main(argv: list[str]) -> None:
    """Run `cpc sweep`."""
    options, fit_options = _parse(argv)

    from cpc.cli.fit.typos import refuse_typos

    if not options.grid:  # A grid file may hold more of them, such as the recipe.
        refuse_typos(fit_options)

    from cpc.cli.sweep.run import run_sweep

    run_sweep(options, fit_options)


def _parse(argv: list[str]) -> tuple[Namespace, list[str]]:
    """Return the sweep's own options, and the arguments that are left for `cpc fit`."""
    parser = Parser(prog="cpc sweep", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a folder for the runs and the report")
    add("--grid", help=f"a W&B sweep file, or one of {', '.join(bundled.sweeps())}")
    add("--losses", nargs="+", help="default: all; also i_alpha:A, or for an agent none")
    add("--alphas", nargs="+", type=float, help="for i_alpha (default 0.5)")
    add("--seeds", nargs="+", type=int, help="default: 0 1 2")
    add("--vary", nargs="+", action="extend", metavar="SETTING=A,B", help="as in model.steps=4,8")
    add("--tasks", nargs="*", help=f"of {', '.join(task_names())} (default: all that have labels)")
    add("--probe_data", type=Path, help="as --data of `cpc probe` (default: the training data)")
    add("--all_checkpoints", action="store_true", help="probe the kept checkpoints too")
    add_trust_option(parser)
    add("--jobs", type=int, default=1, help="runs at once, sharing the cores, and a GPU each")
    options, fit_options = parser.parse_known_args(argv)
    require_positive(jobs=options.jobs)
    import_trusted(options.trust)
    for task in options.tasks or []:
        require_task_name(task)
    return options, fit_options
