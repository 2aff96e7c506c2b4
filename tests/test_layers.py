"""The architecture's rules about who imports what."""

import ast
import re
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


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --config speech-fats", "is no file or recipe"),
        ("fit --config speech-fast --data.path shrds", "shrds does not exist"),
        ("fit --config speech-fast --trainer.max_step=3", "did you mean --trainer.max_steps?"),
        ("fit --config a2c-fast --model.unrol 3", "did you mean --model.unroll?"),
        ("sweep --config speech-fast --out o --model.step 3", "did you mean --model.steps?"),
        ("probe . --data shrds --task phone", "shrds does not exist"),
        ("embed rn . --out o", "rn does not exist"),
        ("compare rn --out o", "rn does not exist"),
        ("prepare images pics o", "pics is not a folder"),
        ("mi estimate x.npy y.npy", "x.npy does not exist"),
    ],
)
def test_a_typo_is_refused_before_torch_is_imported(command, message, tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "cpc", *command.split()]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
