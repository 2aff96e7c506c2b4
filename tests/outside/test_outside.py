"""One file outside the package adds a modality, a probe and a loss to every command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from cpc.cli import main
from cpc.runs.metrics import read_metrics

RECIPE = """
model:
  encoder: walks.WalkEncoder
  context: {class_path: cpc.models.GRUContext, init_args: {dim: 8}}
  steps: 2
  learning_rate: 0.02
data: {decoder: walks.WalkWindows, path: shards}
trainer: {max_steps: 60, accelerator: cpu}
"""
# One process for all the commands, but not this one, whose tables must stay as they are.
COMMANDS = """
import sys
from cpc.cli import main

for command in sys.argv[1:]:
    assert main([*command.split(), "--trust=walks"]) == 0, command
"""


def write_walks():
    rng = np.random.default_rng(0)
    for split, count in ("train", 30), ("test", 8):
        for heading, drift in ("east", [1, 0]), ("north", [0, 1]):
            folder = Path("walks", split, heading)
            folder.mkdir(parents=True)
            for number in range(count):
                steps = rng.normal(drift, 0.5, (rng.integers(12, 40), 2))
                np.savetxt(folder / f"{number}.walk", steps)


def python(*arguments):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-c", *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_new_modality_goes_through_every_command(tmp_path, monkeypatch, refusal):
    monkeypatch.chdir(tmp_path)
    write_walks()
    Path("walks.yaml").write_text(RECIPE)
    python("import walks; walks.prepare('walks', 'shards')")
    output = python(
        COMMANDS,
        "fit --config=walks.yaml --run_dir=runs/plain",
        "probe runs/plain --data=shards --task=label",
        "embed runs/plain walks/test --out=features",
        "sweep --config=walks.yaml --losses=sharp --seeds=0 --out=runs",
        "compare runs --out=report",
    )
    assert "Global batch 8 walks of 16 steps" in output

    plain, sharp = (read_metrics(Path("runs", name))[-1] for name in ("plain", "sharp_seed0"))
    assert sharp["loss"] < plain["loss"] < -0.2 and plain["mi/infonce/mean"] > 0.2
    results = [json.loads(path.read_text()) for path in Path("runs").glob("*/probes/*.json")]
    assert len(results) == 2 and all(result["accuracy"] > 0.9 for result in results)
    assert results[0]["baselines"]["majority"] == 0.5
    assert results[0]["test_files_seen_in_pretraining"] == 0
    steps = len(np.loadtxt("walks/test/east/0.walk"))
    assert np.load("features/east/0.npy").shape == (steps, 8)
    table = Path("report/table.md").read_text()
    assert "Heading" in table and "Sharp InfoNCE" in table

    # Without the module, nothing is taken for audio or for I_alpha.
    assert main(["compare", "runs", "--out=report"]) == 0
    table = Path("report/table.md").read_text()
    assert "Label per walk" in table and "| sharp" in table
    assert "--trust" in refusal("probe", "runs/plain", "--data=shards", "--task=label")
    assert "--trust" in refusal("embed", "runs/plain", "walks/test", "--out=other")
