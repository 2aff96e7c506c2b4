"""Save a view in a W&B project that compares its runs by loss. It needs an account."""

from cpc.cli.parser import Parser
from cpc.errors import InputError


def main(argv: list[str]) -> None:
    """Run `cpc dashboard`: save the view, and print its address."""
    parser = Parser(prog="cpc dashboard", description=__doc__)
    parser.add_argument("project", help="as given to `cpc fit --wandb`")
    parser.add_argument("--entity", help="the user or team (default: your own)")
    options = parser.parse_args(argv)

    # These imports are slow, and --help should not wait for them.
    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    from cpc.report.dashboard import comparison

    if wandb.setup().settings.mode != "online" or not wandb.login(prompt=False, verify=False):
        raise InputError(
            "W&B is offline or has no API key; run `wandb login`, or use `cpc compare`, "
            "which needs no account."
        )
    try:
        entity = options.entity or wandb.Api().default_entity
        print(comparison(str(entity), options.project).save().url)
    except (wandb.Error, WandbApiFailedError) as error:
        raise InputError(f"W&B did not save the dashboard of {options.project}: {error}") from error
