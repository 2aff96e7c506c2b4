"""The options --optimizer and --lr_scheduler.

LightningCLI's own versions would advance a scheduler once an epoch, and so never, and would ignore
a scheduler that comes without an optimiser.
"""

import pytorch_lightning as pl
from jsonargparse import ArgumentParser, Namespace
from torch.optim import AdamW

from cpc.errors import InputError
from cpc.tasks.pretrain.arguments import REPLACED_SETTINGS
from cpc.tasks.pretrain.module import MakeOptimizer, MakeScheduler, Pretrain


def add_optimizer_options(parser: ArgumentParser) -> None:
    """Add both options. Each takes a class, and then its arguments, as in --optimizer.lr."""
    parser.add_argument(
        "--optimizer",
        type=MakeOptimizer | None,
        help="An optimiser in place of AdamW, --model.learning_rate and --model.weight_decay.",
    )
    parser.add_argument(
        "--lr_scheduler",
        type=MakeScheduler | None,
        help="A scheduler in place of --model.warmup_steps and --model.decay_share. It advances at "
        "every step, or if it is ReduceLROnPlateau, with each validation.",
    )


def require_no_conflict(config: Namespace, arguments: list[str]) -> None:
    """Refuse an option that would do nothing. A recipe's own values are simply replaced."""
    typed = {argument.partition("=")[0] for argument in arguments}
    for option, settings in REPLACED_SETTINGS.items():
        for setting in settings:
            if config.get(option) and f"--model.{setting}" in typed:
                raise InputError(
                    f"--model.{setting} does nothing beside --{option}; drop it, and set that "
                    f"class's own arguments, which `cpc fit --{option}.help CLASS` lists."
                )


def give_optimizer_to(model: pl.LightningModule, built: Namespace) -> None:
    """Hand `model` the functions that the parser has `built` from the two options."""
    if not isinstance(model, Pretrain):
        return
    model.make_optimizer = built.get("optimizer")
    model.make_scheduler = built.get("lr_scheduler")
    if model.make_optimizer or model.make_scheduler:
        try:  # Their constructors check the arguments, and should do so before the run begins.
            optimizer = (model.make_optimizer or AdamW)(model.parameters())
            if model.make_scheduler:
                model.make_scheduler(optimizer)
        except (ValueError, TypeError) as error:
            raise InputError(f"--optimizer or --lr_scheduler: {error}") from error
