"""Refuses a mistyped recipe, option or path at once, where importing torch would take seconds.

The options are the arguments of constructors, so their names are read from the source. Whatever
passes here is checked again by the real parser.
"""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

from jsonargparse import ArgumentParser

from cpc.cli.fit.configs import names_environment, recipes_first
from cpc.cli.fit.run_options import add_run_options
from cpc.cli.parser import Parser, refuse
from cpc.data.loading.streaming.sources import find_locations
from cpc.data.shards.manifest import Manifest

TRAINER = "pytorch_lightning.trainer.trainer.Trainer"
PRETRAINING_CLASSES = {
    "model": "cpc.tasks.pretrain.module.Pretrain",
    "data": "cpc.data.loading.module.ShardDataModule",
    "trainer": TRAINER,
}
AGENT_CLASSES = {
    "model": "cpc.tasks.a2c.learner.A2C",
    "data": "cpc.data.environments.Environments",
    "trainer": TRAINER,
}
BUILT_IN_OPTIONS = "--config", "--help", "--print_config"
OPTION = re.compile(r"--[a-zA-Z][\w.]*")


def refuse_typos(argv: list[str]) -> None:
    """Check the recipes, the names of the options, and the data's path, in `cpc fit`'s `argv`."""
    arguments = recipes_first(argv)
    is_agent = names_environment(arguments)
    known = known_options(is_agent=is_agent)
    typed = [match[0] for match in map(OPTION.match, arguments) if match]
    for option in typed:
        # The arguments of a chosen class, as in --model.encoder.dim, are left to the real parser.
        is_known = any(f"{option}.".startswith(f"{name}.") for name in known)
        if not is_known and option.removeprefix("--") not in PRETRAINING_CLASSES:
            refuse(f"unrecognized arguments: {option}", command="cpc fit", options=known)
    only_prints = any(option.endswith(("help", "print_config")) for option in typed)
    if not is_agent and not only_prints:
        _require_data(arguments)


def known_options(*, is_agent: bool) -> list[str]:
    """Return the options of `cpc fit`, without importing the classes that they belong to."""
    parser = ArgumentParser()
    add_run_options(parser)
    options = [*BUILT_IN_OPTIONS, *(f"--{name}" for name in parser.get_defaults().keys())]  # noqa: SIM118
    if not is_agent:
        options += ["--optimizer", "--lr_scheduler"]
    for section, class_path in (AGENT_CLASSES if is_agent else PRETRAINING_CLASSES).items():
        options += [f"--{section}.{name}" for name in _constructor_arguments(class_path)]
    return options


def _constructor_arguments(class_path: str) -> list[str]:
    package, *modules, class_name = class_path.split(".")
    spec = find_spec(package)  # For a top-level package, this imports nothing.
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).parent.joinpath(*modules).with_suffix(".py")
    definition = _definition(ast.parse(source.read_bytes()).body, class_name)
    constructor = _definition(definition.body, "__init__")
    assert isinstance(constructor, ast.FunctionDef)
    _self, *arguments = [*constructor.args.args, *constructor.args.kwonlyargs]
    return [argument.arg for argument in arguments]


def _definition(statements: list[ast.stmt], name: str) -> ast.ClassDef | ast.FunctionDef:
    return next(
        statement
        for statement in statements
        if isinstance(statement, ast.ClassDef | ast.FunctionDef) and statement.name == name
    )


def _require_data(arguments: list[str]) -> None:
    finder = Parser(prog="cpc fit", add_help=False)
    finder.add_argument("--data.path", dest="path")
    path = finder.parse_known_args(arguments)[0].path
    if path and not Path(path).exists() and not find_locations(path):
        Manifest.read(Path(path))  # This refuses it, in the words that training would use.
