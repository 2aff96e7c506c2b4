"""Mutual information: estimate it for two arrays, or reproduce Poole et al. (2019)."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cpc.cli.parser import Parser
from cpc.errors import InputError, require_positive
from cpc.files import LOCK, exists, locked, replacing

if TYPE_CHECKING:
    from cpc.report.mi.finding import Finding

VERSION = 1  # Of an estimate's JSON.
PARTS = ("optimal", "gradients", "dependent", "estimator", "staircase")
NOTICE = "cpc-mi.txt"


def main(argv: list[str]) -> None:
    parser = Parser(prog="cpc mi", description=__doc__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, run, add_arguments in (
        ("estimate", _estimate, _estimate_arguments),
        ("benchmark", _benchmark, _benchmark_arguments),
        ("sprites", _sprites, _sprites_arguments),
    ):
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(command)
        command.add_argument("--seed", type=int, default=0)
        command.set_defaults(run=run)
    options = parser.parse_args(argv)
    if not 0 <= options.seed < 2**32:
        raise InputError(f"--seed {options.seed} must be from 0 to 2**32 - 1; change it.")

    from cpc.threads import fit_threads_to_cores

    fit_threads_to_cores()
    options.run(options)


def _estimate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("x", type=Path, metavar="X.npy", help="a row for each pair, drawn independently")
    add("y", type=Path, metavar="Y.npy", help="as many rows, in the same order")
    add("--out", type=Path, metavar="FILE.json", help="also write the result here")
    add("--keep_repeats", action="store_true", help="take repeated rows for separate draws")


def _estimate(options: Namespace) -> None:
    """A lower bound on the mutual information between two paired arrays."""
    if options.out and exists(options.out) and not _is_estimate(options.out):
        raise InputError(f"--out {options.out} exists and is no estimate; name a new file.")

    from cpc.tasks.mi.estimator.arrays import read_array
    from cpc.tasks.mi.estimator.estimate import estimate

    arrays, names = map(read_array, (options.x, options.y)), (str(options.x), str(options.y))
    found = estimate(*arrays, seed=options.seed, keep_repeats=options.keep_repeats, names=names)
    print(found)
    if options.out:
        with replacing(options.out) as file:
            file.write(json.dumps({"version": VERSION, **asdict(found)}, indent=2).encode() + b"\n")
        print(f"Wrote {options.out}")


def _is_estimate(path: Path) -> bool:
    try:
        return bool({"nats", "ceiling"} <= json.loads(path.read_bytes()).keys())
    except (OSError, ValueError, AttributeError):
        return False


def _benchmark_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--quick", action="store_true", help="everything, too briefly to publish")
    add("--tasks", nargs="+", help="staircases of these alone: gaussian, cubic")
    add("--critics", nargs="+", help="staircases of these alone: separable, joint, known")
    add("--bounds", nargs="+", help="staircases of these alone, such as infonce or i_alpha_0.5")
    _add_outputs(parser, "mi-benchmark")


def _benchmark(options: Namespace) -> None:
    """The paper's experiments, as tables and figures."""
    from cpc.report.mi import experiments, staircase
    from cpc.tasks.mi.paper.staircase import choose_climbs
    from cpc.tasks.mi.paper.traces import load_or_train

    seed, quick = options.seed, options.quick
    climbs = choose_climbs(options.tasks, options.critics, options.bounds, quick=quick, seed=seed)

    def findings() -> Iterator["Finding"]:
        if "optimal" in options.parts:
            yield experiments.bias_and_variance(400 if quick else 20_000, seed)
        if "gradients" in options.parts:
            yield experiments.gradient_errors(100 if quick else 1000, seed)
        if "dependent" in options.parts:
            yield experiments.dependent_negatives(seed)
        if "estimator" in options.parts:
            yield experiments.estimator(2000 if quick else 500_000, seed)
        if "staircase" in options.parts:
            yield from staircase.findings(load_or_train(climbs, options.out))

    _publish(findings, options)


def _sprites_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE.npz", help="the official file (default: render sprites)")
    add("--steps", type=int, default=6000)
    add("--latents", type=int, default=4)
    add("--correlation", type=float, default=0.3, help="the weight of the total correlation")
    add("--smoothness", type=float, default=1.0, help="the weight of the change under pixel noise")
    _add_outputs(parser, "mi-sprites")


def _sprites(options: Namespace) -> None:
    """InfoMax on dSprites, and how well its latents recover each factor."""
    settings = {name: vars(options)[name] for name in ("latents", "correlation", "smoothness")}
    require_positive(steps=options.steps, latents=options.latents)
    if options.latents > 32 or not min(options.correlation, options.smoothness) >= 0:
        raise InputError("keep --latents to 32 at most, and the two weights from 0 up.")

    from cpc.cli.quiet import plain_lightning
    from cpc.report.mi.sprites import latents_against_factors
    from cpc.tasks.mi.paper.infomax import learn
    from cpc.tasks.mi.paper.sprites import Official, Rendered

    sprites = Official(options.data) if options.data else Rendered()

    def findings() -> Iterator["Finding"]:
        with plain_lightning():
            outcome = learn(sprites, steps=options.steps, seed=options.seed, **settings)
        yield latents_against_factors(outcome, "official" if options.data else "rendered")

    _publish(findings, options)


def _add_outputs(parser: ArgumentParser, folder: str) -> None:
    parser.add_argument("--out", type=Path, default=Path(folder), help=f"default: {folder}")
    parser.add_argument("--wandb", metavar="PROJECT", help="also send the results to W&B")


def _publish(findings: Callable[[], Iterator["Finding"]], options: Namespace) -> None:
    from cpc.hardware import keep_freed_memory
    from cpc.report.drawing import styled

    out = options.out
    if exists(out) and set(out.iterdir()) - {out / LOCK} and not exists(out / NOTICE):
        raise InputError(f"{out} holds other files; choose a new --out.")
    keep_freed_memory()
    with locked(out), styled(), ExitStack() as stack:
        with replacing(out / NOTICE) as file:
            file.write(b"Written by `cpc mi`. A later command replaces results of the same name.\n")
        session = None
        if options.wandb:
            from cpc.runs.wandb_session import opened

            config = {name: str(each) for name, each in vars(options).items() if name != "run"}
            session = stack.enter_context(opened(out, options.wandb, config=config))
        for finding in findings():
            finding.write(out, session)
            print(finding.markdown() if len(finding.rows) < 30 else finding.caption, flush=True)
            print(f"Wrote {out / finding.name}.*\n")
