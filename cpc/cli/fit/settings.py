"""The command line of `cpc fit`, parsed and checked, before anything is built from it."""

import json
import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import NoneType
from typing import Any, NoReturn, get_args

import pytorch_lightning as pl
from jsonargparse import ArgumentParser, Namespace, _typehints
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from cpc.cli import trust
from cpc.cli.fit.configs import config_files, names_environment, recipes_first
from cpc.cli.fit.optimizers import add_optimizer_options, give_optimizer_to, require_no_conflict
from cpc.cli.fit.run_options import add_run_options
from cpc.cli.parser import options_of, refuse
from cpc.cli.yaml_files import read_yaml
from cpc.data.loading.module import ShardDataModule
from cpc.errors import InputError, require_positive
from cpc.runs.directory import CONFIG_HEADER
from cpc.tasks.pretrain import Pretrain

DESCRIPTION = "Pretrain with CPC, or train an agent with it. The same command resumes a run."
# Trainer options that count epochs or replace what the run directory does, with what to do instead.
UNSUPPORTED = {
    "check_val_every_n_epoch": "set --trainer.val_check_interval",
    "enable_checkpointing": "set --checkpoint_every",
    "fast_dev_run": "set a small --trainer.max_steps",
    "limit_train_batches": "set --trainer.max_steps",
    "logger": "pass --wandb, or a logger's class",
    "min_epochs": "set --trainer.max_steps",
    "min_steps": "set --trainer.max_steps",
    "overfit_batches": "prepare a small folder of shards",
}


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise an InputError of one line, where argparse would print the usage and exit."""
        if not self.exit_on_error:  # jsonargparse is trying the members of a union in turn.
            super().error(message, ex)
        refuse(message, command=self.prog, options=options_of(self))

    def add_class_arguments(self, *args: Any, **kwargs: Any) -> list[str]:
        """Leave out those arguments of `Pretrain` for which the command has its own options."""
        if args[0] is Pretrain:
            kwargs["skip"] = {"optimizer", "lr_scheduler"}
        return super().add_class_arguments(*args, **kwargs)

    def instantiate_classes(self, config: Namespace) -> Namespace:
        """LightningCLI still calls this by its name before jsonargparse 5."""
        return self.instantiate(config)


@contextmanager
def _carrying_arguments_over() -> Iterator[None]:
    """When a setting changes a class, keep the earlier arguments that the new class also has.

    jsonargparse drops them unless each such setting says `keep`, and has no option for a default.
    """
    discard: Any = _typehints.discard_prior_init_args

    def keep_by_default(parser: Any, earlier: Any, value: Any, mode: str | None = None) -> None:
        is_class_change = bool(earlier and earlier["class_path"])
        discard(parser, earlier, value, mode or ("keep" if is_class_change else None))

    _typehints.discard_prior_init_args = keep_by_default
    try:
        yield
    finally:
        _typehints.discard_prior_init_args = discard


class SettingsCLI(LightningCLI):
    """LightningCLI with named recipes. It only parses, unless it is asked to `build`."""

    def __init__(self, argv: list[str], *, build: bool = False) -> None:
        # In the other commands --trust may be repeated, which jsonargparse spells with a plus.
        arguments = [re.sub(r"^--trust(?==|$)", "--trust+", word) for word in recipes_first(argv)]
        self._files = config_files(arguments)
        self._arguments = arguments
        self._is_agent = names_environment(arguments)
        self._builds = build
        super().__init__(
            *(_agent_classes() if self._is_agent else (Pretrain, ShardDataModule)),
            args=arguments,
            run=False,
            parser_class=_Parser,
            parser_kwargs={
                "prog": "cpc fit",
                "description": DESCRIPTION,
                "allow_abbrev": False,
                "dump_header": [CONFIG_HEADER],
            },
            trainer_defaults={
                "enable_model_summary": False,
                "logger": False,
                "use_distributed_sampler": False,
            },
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add the options of the run directory and of W&B."""
        add_run_options(parser)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Link the seed and an agent's spaces, or add the choice of an optimiser."""
        parser.link_arguments("seed_everything", "data.seed")
        if self._is_agent:
            parser.link_arguments("data.layout", "model.layout", apply_on="instantiate")
        else:
            add_optimizer_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse, keeping a recipe's arguments when an option changes their class."""
        with _carrying_arguments_over():
            super().parse_arguments(parser, args)

    def before_instantiate_classes(self) -> None:
        """Refuse settings that would be ignored or misread, and import the trusted modules."""
        config = self.config
        self._require_values()
        require_no_conflict(config, self._arguments)
        trust.import_trusted(config.trust)
        require_positive(
            checkpoint_every=config.checkpoint_every, checkpoint_minutes=config.checkpoint_minutes
        )
        if not 0 <= (config.keep_checkpoints or 0) <= 1000:
            raise InputError("--keep_checkpoints must be from 0 to 1000; change it.")
        if config.wandb_checkpoints and not config.wandb:
            raise InputError("--wandb_checkpoints does nothing alone; add --wandb PROJECT.")
        share = config.trainer.val_check_interval
        if isinstance(share, float) and share != 1:
            raise InputError(
                f"--trainer.val_check_interval {share} is a share of an epoch, and training has "
                "none; give a whole number of batches."
            )
        for name, advice in UNSUPPORTED.items():
            value = config.trainer[name]
            is_plain = isinstance(value, int | float)  # A logger's class is welcome.
            if is_plain and value != self.parser.get_default(f"trainer.{name}"):
                raise InputError(f"--trainer.{name} {value} does not apply here; {advice}.")

    def instantiate_classes(self) -> None:
        """Build the model, the data and the trainer, if that was asked for."""
        if self._builds:
            super().instantiate_classes()
            give_optimizer_to(self.model, self.config_init)

    def settings(self) -> dict[str, Any]:
        """Return every setting, as the plain data of a config file."""
        return dict(json.loads(self.parser.dump(self.config, format="json", skip_unset=False)))

    def defaults(self) -> dict[str, Any]:
        """Return the default of each setting, in the same form, for this run's classes."""
        defaults = _plain(self.parser.get_defaults())
        for key, parser in self._class_parsers().items():
            section, name = key.split(".")
            chosen = {"class_path": self.config[key].class_path}
            defaults[section][name] = chosen | {"init_args": _plain(parser.get_defaults())}
        return _only(defaults, self.settings())

    def _class_parsers(self) -> dict[str, ArgumentParser]:
        """Make a parser for the arguments of each chosen class, by a key such as model.encoder."""
        parsers = {}
        for section in "model", "data":
            for name, chosen in vars(self.config[section]).items():
                if isinstance(chosen, Namespace) and "class_path" in chosen:
                    named = pkgutil.resolve_name(chosen.class_path)
                    if isinstance(named, type):  # A context may also be given as a function.
                        parser = parsers[f"{section}.{name}"] = ArgumentParser()
                        parser.add_class_arguments(named, fail_untyped=False)
        return parsers

    def _require_values(self) -> None:
        """jsonargparse lets a null through, even where the type has no None."""
        parsers = {f"{key}.init_args.": parser for key, parser in self._class_parsers().items()}
        for prefix, parser in {"": self.parser, **parsers}.items():
            for action in parser._actions:
                key = prefix + action.dest
                hint = getattr(action, "_typehint", Any)
                may_be_none = hint is Any or action.default is None or NoneType in get_args(hint)
                if not may_be_none and key in self.config and self.config[key] is None:
                    files = [path for path in self._files if _is_null(read_yaml(path), key)]
                    where = f"{files[-1]}: " if files else "--"
                    name = key.replace(".init_args", "")
                    raise InputError(f"{where}{name} has no value; give it one, or leave it out.")


def _is_null(settings: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(settings, dict) or name not in settings:
            return False
        settings = settings[name]
    return settings is None


def _plain(values: Namespace) -> dict[str, Any]:
    return dict(json.loads(json.dumps(values.as_dict(), default=str)))


def _only(defaults: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out of `defaults` what is no setting, such as an argument that is linked to another."""
    kept = {name: default for name, default in defaults.items() if name in settings}
    for name, default in kept.items():
        if isinstance(default, dict) and isinstance(settings[name], dict):
            kept[name] = _only(default, settings[name])
    return kept


def _agent_classes() -> tuple[type[pl.LightningModule], type[pl.LightningDataModule]]:
    if find_spec("gymnasium") is None:
        raise InputError('an agent needs Gymnasium; in a clone, run `pip install ".[rl]"`.')
    from cpc.data.environments import Environments
    from cpc.tasks.a2c import A2C

    return A2C, Environments
