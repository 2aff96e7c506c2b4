"""The `cpc mi benchmark` command, which reproduces the paper's experiments on Gaussian pairs."""

from argparse import ArgumentParser, Namespace

from cpc.cli.mi.output import add_output_arguments, table_writer

SUMMARY = "Run the paper's experiments, and write their tables and plots."
PARTS = ("optimal", "gradients", "dependent", "estimator", "staircase")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options that select experiments, and those of the output."""
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to run (default: all)")
    add("--quick", action="store_true", help="run each part briefly, as a trial")
    add("--tasks", nargs="+", help="only the staircases of these tasks: gaussian, cubic")
    add("--critics", nargs="+", help="only those of these critics: separable, joint, known")
    add("--bounds", nargs="+", help="only those of these bounds, such as infonce or i_alpha_0.5")
    add_output_arguments(parser, default_folder="mi-benchmark")


def run(options: Namespace) -> None:
    """Run the selected experiments, and write each result as soon as it is ready."""
    from cpc.report.mi import experiments, staircase
    from cpc.tasks.mi.paper.staircase import choose_runs
    from cpc.tasks.mi.paper.traces import load_or_train

    seed = options.seed
    quick = options.quick
    # The runs are chosen first, so that a misspelt name is refused before any long work.
    runs = choose_runs(options.tasks, options.critics, options.bounds, quick=quick, seed=seed)
    with table_writer(options) as write:
        if "optimal" in options.parts:
            write(experiments.bias_and_variance(batches=400 if quick else 20_000, seed=seed))
        if "gradients" in options.parts:
            write(experiments.gradient_errors(batches=100 if quick else 1000, seed=seed))
        if "dependent" in options.parts:
            write(experiments.dependent_negatives(seed))
        if "estimator" in options.parts:
            write(experiments.estimator(num_pairs=2000 if quick else 500_000, seed=seed))
        if "staircase" in options.parts:
            for table in staircase.tables(load_or_train(runs, options.out)):
                write(table)
