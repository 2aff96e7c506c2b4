"""The architecture's rules about who imports what."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import cpc

LIGHT_COMMANDS = ["prepare", "fit", "probe", "embed", "sweep", "compare", "dashboard", "demo", "mi"]
LAYERS = ["cli", "report", "tasks", "runs", "contrast", "bounds", "models", "data"]


def imports(layer):
    for path in (Path(cpc.__file__).parent / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_only_go_down(layer):
    barred = [f"cpc.{higher}" for higher in LAYERS[: LAYERS.index(layer)]]
    if layer in ("contrast", "bounds", "models"):
        barred += ["pytorch_lightning", "lightning", "wandb", "cpc.data"]
    if layer in ("contrast", "bounds"):
        barred += ["cpc.models"]
    found = list(imports(layer))
    assert found and not [name for name in found if name.startswith(tuple(barred))]


@pytest.mark.parametrize("package", ["pretrain", "a2c", "training", "modalities"])
def test_training_knows_nothing_of_probes(package):
    assert not [name for name in imports(f"tasks/{package}") if name.startswith("cpc.tasks.probe")]


@pytest.mark.parametrize(
    "command", ["--help", "recipes", *(f"{each} --help" for each in LIGHT_COMMANDS)]
)
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "cpc", *command.split()]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert result.stdout and "torch" not in result.stderr
