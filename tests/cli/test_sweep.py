import json
import signal
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from cpc.cli import bundled, main, sweep
from cpc.cli.fit.run import FitCLI
from cpc.cli.sweep.frozen import require_same_recipes
from cpc.cli.sweep.jobs import Jobs
from cpc.cli.sweep.run import _grid
from cpc.errors import InputError
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.tasks.probe.linear import evaluation
from tests.cli.jobs import eventually
from tests.cli.outputs import metrics


@pytest.fixture
def sweep_arguments(fit_arguments, tmp_path):
    common = fit_arguments("unused")[1:-2]
    return lambda *options: ["sweep", *common, "--out", str(tmp_path / "s"), *map(str, options)]


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 50)
    monkeypatch.setattr(Jobs, "_run", lambda self, command, *_: main(command))
    inline = nullcontext(SimpleNamespace(map=map))  # Signal handlers need the main thread.
    monkeypatch.setattr("cpc.cli.sweep.jobs.ThreadPoolExecutor", lambda _: inline)


def grid_of(arguments):
    options, fit_options = sweep._parse(arguments)
    grid, constants = _grid(options, fit_options)
    return {name: sorted([*constants, *fit_options, *cell]) for name, cell in grid.items()}


def test_alphas_multiply_only_i_alpha():
    grid = grid_of(["--out=x", "--alphas", "0.01", "0.99", "--seeds", "3", "--vary", "a.b=[1,2],3"])
    assert len(grid) == 8
    assert grid["nwj_b=3_seed3"] == ["--a.b=3", "--model.loss=nwj", "--seed_everything=3"]
    assert {"--a.b=[1,2]", "--model.alpha=0.01"} < set(grid["i_alpha0.01_b=-1-2-_seed3"])


@pytest.mark.parametrize("name", bundled.sweeps())
def test_agents_would_run_the_cells_of_the_local_sweep(name, shards, tmp_path):
    content = yaml.safe_load(bundled.sweeps()[name].read_text())
    *command, placeholder = content["command"][2:]
    choices = [[]]
    for key, entry in content["parameters"].items():
        values = entry.get("values") or [entry["value"]]
        choices = [[*choice, f"--{key}={value}"] for choice in choices for value in values]
    by_agents = [grid_of([*command, *choice]) for choice in choices]
    local = grid_of([*command, "--grid", name])
    assert placeholder == "${args}" and len(by_agents) == len(local) >= 12
    assert {name: options for grid in by_agents for name, options in grid.items()} == local
    last = FitCLI([*local.popitem()[1], f"--data.path={shards}", f"--run_dir={tmp_path}"])
    assert last.config.seed_everything == 2


def test_a_sweep_probes_each_run_once_and_compares(sweep_arguments, tmp_path, in_this_process):
    options = ["--losses", "infonce", "nwj", "--tasks", "phone", "--all_checkpoints"]
    options += ["--keep_checkpoints", 2, "--seeds", 0]
    assert main(sweep_arguments(*options)) == 0
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("s/*/[cp]*/*")}
    assert main(sweep_arguments(*options, 1)) == 0
    assert done == {path: path.stat().st_mtime_ns for path in done}
    results = [json.loads(path.read_text()) for path in tmp_path.glob("s/*/probes/*.json")]
    assert sorted(result["step"] for result in results) == [3] * 4 + [6] * 4
    assert (tmp_path / "s/report/table.md").read_text().count("(n=2)") == 2


def test_a_sweep_keeps_the_settings_that_it_began_with(
    sweep_arguments, tmp_path, in_this_process, monkeypatch
):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("model: {learning_rate: 3e-3}")

    def edit_after(self, command, *_):
        status = main(command)
        recipe.write_text("model: {learning_rate: 1e-7}")
        return status

    monkeypatch.setattr(Jobs, "_run", edit_after)
    options = ["--config", recipe, "--losses", "infonce", "nwj", "--seeds", 0, "--tasks"]
    assert main(sweep_arguments(*options)) == 0
    configs = [read_record(run)["config"] for run in tmp_path.glob("s/*_seed0")]
    assert [config["model"]["learning_rate"] for config in configs] == [0.003, 0.003]
    assert [config["trainer"]["devices"] for config in configs] == [1, 1]  # Not every GPU.


def test_an_agents_later_trial_refuses_an_edited_recipe(tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("model: {learning_rate: 3e-3}")
    for _ in range(2):
        require_same_recipes([f"--config={recipe}"], tmp_path, "a")
    recipe.write_text("model: {learning_rate: 1e-7}")
    require_same_recipes([f"--config={recipe}"], tmp_path, "b")
    with pytest.raises(InputError, match="has changed since sweep a began"):
        require_same_recipes([f"--config={recipe}"], tmp_path, "a")


def test_a_diverged_run_fails_alone(sweep_arguments, tmp_path, in_this_process, refusal):
    options = ["--losses", "infonce", "--seeds", 0, "--vary", "model.learning_rate=1e30,0.001"]
    line = refusal(*sweep_arguments(*options, "--tasks", "speaker"))
    assert "1 of 2 runs diverged (infonce_learning_rate=1e30_seed0)" in line
    table = (tmp_path / "s/report/table.md").read_text()
    assert "(1 failed)" in table and table.count("(n=1)") == 1


def test_a_signal_saves_every_running_job_and_starts_no_other(sweep_arguments, tmp_path, start):
    job = start(sweep_arguments("--jobs", 2, "--trainer.max_steps", 10**6))
    eventually(lambda: len(list(tmp_path.glob("s/*/metrics.csv"))) == 2)
    job.signal(signal.SIGUSR1)
    job.ends_with(138)
    runs = list((tmp_path / "s").iterdir())
    assert len(runs) == 2
    eventually(lambda: not job.survivors())
    assert all(Checkpoint.read(run).step >= metrics(run)[-1]["step"] for run in runs)


def test_a_sweep_ends_quietly_if_its_output_closes_during_a_run(sweep_arguments, tmp_path):
    command = [sys.executable, "-m", "cpc", *sweep_arguments()]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("[1/") for line in process.stdout)
        process.stdout.close()
        errors = process.stderr.read()
    assert process.returncode == 141
    assert "error" not in errors.lower() and "pipe" not in errors.lower()
    assert len(list((tmp_path / "s").iterdir())) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.loss", "nwj"], "use --losses"),
        (["--losses", "nce"], "no loss"),
        (["--losses", "nwj", "--alphas", "0.1"], "does nothing"),
        (["--alphas", "2"], "outside 0 to 1"),
        (["--vary", "model.steps"], "model.steps=4,8"),
        (["--vary", "model.loss=nwj"], "use --losses"),
        (["--grid", "loses"], "try losses"),
        (["--seeds", *range(400)], "over 1,000"),
        (["--model.step", "3"], "did you mean --model.steps?"),
        (["--model.steps", "30"], "`cpc fit` ended with status 1"),
    ],
)
def test_a_bad_sweep_gets_one_line(sweep_arguments, refusal, in_this_process, options, message):
    assert message in refusal(*sweep_arguments(*options))
