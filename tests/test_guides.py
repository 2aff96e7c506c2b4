"""Runs the pages that extend the package or train from Python, as they are written."""

import json
import shutil
import textwrap
from pathlib import Path

import pytest
from PIL import Image

from cpc.contrast import LOSSES
from cpc.runs.metrics import read_metrics
from cpc.tasks.probe.catalogue import PROBES
from tests.pages import CODE_BLOCK, ROOT, follow


@pytest.fixture(autouse=True)
def folder_with_shards(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 10)
    shutil.copytree(shards, "shards")


def test_python(run, image_run):
    shutil.copytree(run, "runs/a")
    shutil.copytree(image_run, "runs/b")
    Image.new("RGB", (50, 40)).save("cat.jpg")
    shorter = {"max_epochs=20": "max_epochs=1", "max_steps=1000": "max_steps=2"}
    assert follow("docs/python.md", replace=shorter) == 10


def test_contributing():
    try:
        assert follow("CONTRIBUTING.md") == 6
    finally:
        LOSSES.pop("dv", None)
        PROBES[:] = [task for task in PROBES if task.name != "greeting"]
    assert read_metrics(Path("runs/dv"))[-1]["loss"] < 0
    (path,) = Path("runs/dv/probes").glob("greeting-*.json")
    assert json.loads(path.read_text())["protocol"]["classes"] == 3


def docstring_examples():
    for path in sorted((ROOT / "cpc").rglob("*.py")):
        for number, (_, code) in enumerate(CODE_BLOCK.findall(path.read_text(encoding="utf-8"))):
            yield pytest.param(textwrap.dedent(code), id=f"{path.relative_to(ROOT)}-{number}")


@pytest.mark.parametrize("code", list(docstring_examples()))
def test_the_example_in_a_docstring_runs(code, run):
    shutil.copytree(run, "runs/a")
    probes = list(PROBES)
    try:
        exec(code.replace("max_steps=1000", "max_steps=2"), {"__name__": "__main__"})
    finally:
        PROBES[:] = probes
