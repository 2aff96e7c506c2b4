"""Pretrain with CPC, or train an agent with it. The same command starts a run or resumes it."""

from cpc.cli.fit.help import SHORT_HELP


def main(argv: list[str]) -> None:
    """Run `cpc fit`."""
    if "--help" in argv or "-h" in argv:
        print(SHORT_HELP)
        return

    from cpc.cli.fit.typos import refuse_typos

    argv = ["--help" if argument == "--help_all" else argument for argument in argv]
    refuse_typos(argv)

    from cpc.cli.fit.run import FitCLI
    from cpc.cli.quiet import plain_lightning
    from cpc.hardware import keep_freed_memory
    from cpc.threads import fit_threads_to_cores

    keep_freed_memory()
    fit_threads_to_cores()
    with plain_lightning():
        FitCLI(argv).fit()
