"""W&B's real client, against a stand-in server on loopback."""

import json
import sys
from contextlib import chdir
from unittest.mock import MagicMock

import pytest
import wandb

from cpc.cli import main
from cpc.runs.directory import read_record
from tests.cli.jobs import fault
from tests.cli.outputs import metrics
from tests.cli.wandb_server import serving

QUICK_PROBE = "from cpc.tasks.probe.linear import evaluation; evaluation.MIN_STEPS = 20"


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def online(start, server, tmp_path):
    """Starts a command that has an account on the server."""
    variables = server.variables | {"HOME": tmp_path / "home"}
    return lambda *arguments, **options: start(*arguments, **(variables | options))


@pytest.fixture
def offline(online):
    return lambda *arguments, **options: online(*arguments, WANDB_MODE="offline", **options)


def sync(online, folder):
    parts = sorted(folder.glob("wandb/offline-run-*"))
    with chdir(folder.parent):  # It leaves its logs in the current folder.
        online(["sync", *parts], launcher="wandb").ends_with(0)


def probe(folder, shards, *options):
    return ["probe", folder, "--data", shards, "--task", "phone", *options]


def assert_mirrors(run, folder):
    """The server has every row of metrics.csv, exactly once."""
    rows = sorted((row for row in run.history if "step" in row), key=lambda row: row["step"])
    assert [row["trainer/global_step"] for row in rows] == [row["step"] for row in metrics(folder)]
    for got, want in zip(rows, metrics(folder), strict=True):
        same = {name: value for name, value in want.items() if "second" not in name}
        assert {name: got[name] for name in same} == pytest.approx(same, rel=1e-5)


def test_an_online_run_survives_a_kill_and_a_requeue(fit_arguments, tmp_path, server, online):
    folder = tmp_path / "a"
    options = ["--trainer.max_steps", 20, "--checkpoint_every", 6, "--keep_checkpoints", 2]
    options += ["--wandb", "trial", "--wandb_checkpoints", "true", "--model.loss", "i_alpha"]
    arguments = fit_arguments(folder, *options)
    online([*arguments, *fault("SIGKILL", 9, group=True)]).ends_with(-9)
    assert "Traceback" not in online([*arguments, *fault("SIGUSR1", 13)]).ends_with(138)
    online(arguments).ends_with(0)
    ((name, run),) = server.runs.items()
    assert (name, run.exit_code) == (read_record(folder)["id"], 0)
    assert_mirrors(run, folder)
    assert (run.settings["groupName"], run.settings["project"]) == ("i_alpha 0.5", "trial")
    assert json.loads(run.settings["config"])["loss"]["value"] == "i_alpha 0.5"
    models = [artifact for artifact in server.artifacts if artifact["artifactTypeName"] == "model"]
    aliases = [{alias["alias"] for alias in model["aliases"]} - {"latest"} for model in models]
    assert aliases == [{"step-10"}, {"step-20"}]


def test_a_requeued_and_probed_run_syncs_whole(
    fit_arguments, shards, tmp_path, server, online, offline
):
    folder = tmp_path / "a"
    options = ["--trainer.max_steps", 80, "--trainer.log_every_n_steps", 1, "--wandb", "trial"]
    arguments = fit_arguments(folder, *options, "--checkpoint_every", 30, "--keep_checkpoints", 2)
    offline([*arguments, *fault("SIGUSR1", 5)]).ends_with(138)
    # The kill leaves W&B's file behind metrics.csv, and yet ahead of the checkpoint.
    offline([*arguments, *fault("SIGKILL", 59, group=True)]).ends_with(-9)
    offline(arguments).ends_with(0)
    offline(probe(folder, shards, "--all_checkpoints"), before=QUICK_PROBE).ends_with(0)
    assert not server.runs and not (tmp_path / "home").exists()
    sync(online, folder)
    (run,) = server.runs.values()
    assert_mirrors(run, folder)
    results = [json.loads(path.read_text()) for path in sorted(folder.glob("probes/*.json"))]
    probes = [row for row in run.history if "probe/phone/cpc" in row]
    assert [(row["trainer/global_step"], row["probe/phone/cpc"]) for row in probes] == [
        (result["step"], result["accuracy"]) for result in results
    ]
    assert run.summary["probe/phone/cpc"] == results[-1]["accuracy"]
    assert "probe/phone/table" in probes[-1]

    online(arguments).ends_with(0)
    assert run.summary["probe/phone/cpc"] == results[-1]["accuracy"]
    online([*arguments, "--trainer.max_steps", 82]).ends_with(0)
    assert_mirrors(run, folder)
    assert run.summary.get("probe/phone/cpc") is None  # It was of step 80.


def test_a_failed_start_records_offline_and_loses_nothing(fit_arguments, tmp_path, server, online):
    folder = tmp_path / "a"
    arguments = fit_arguments(folder, "--wandb", "trial")
    online([*arguments, *fault("SIGTERM", 2)]).ends_with(143)
    server.refused = {"UpsertBucket"}
    output = online([*arguments, *fault("SIGTERM", 4)]).ends_with(143)
    assert "cannot start online" in output and f"wandb sync {folder}" in output
    server.refused = set()
    online(arguments).ends_with(0)
    (run,) = server.runs.values()
    assert run.steps == [2, 6]
    sync(online, folder)
    online(arguments).ends_with(0)
    assert_mirrors(run, folder)


def test_without_a_key_it_records_offline(fit_arguments, tmp_path, server, online):
    job = online(fit_arguments(tmp_path / "a", "--wandb", "trial"), WANDB_API_KEY="")
    assert "has no API key" in job.ends_with(0) and not server.runs
    assert len(list(tmp_path.glob("a/wandb/offline-run-*/*.wandb"))) == 1


def test_a_diverged_run_ends_as_failed(fit_arguments, tmp_path, server, online):
    options = ["--wandb", "trial", "--model.learning_rate", 1e30]
    online(fit_arguments(tmp_path / "a", *options)).ends_with(1)
    assert [run.exit_code for run in server.runs.values()] == [1]


def test_an_agents_trial_of_a_finished_cell_is_not_empty(
    fit_arguments, shards, tmp_path, server, online, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 20)
    folder = tmp_path / "s/nwj_seed1"
    assert main(fit_arguments(folder, "--model.loss=nwj", "--seed_everything=1")) == 0
    assert main([*map(str, probe(folder, shards))]) == 0
    options = [*fit_arguments("unused")[1:-2], "--out=s", "--tasks=phone", "--wandb=trial"]
    server.command = [sys.executable, "-m", "cpc", "sweep", *options, "${args}"]
    server.trials = [{"losses": "nwj", "seeds": 1}]
    impatient = "from wandb.wandb_agent import Agent; Agent.POLL_INTERVAL = 0.2"
    agent = online(["agent", "--count", 1, "team/trial/grid"], launcher="wandb", before=impatient)
    output = agent.ends_with(0)
    assert "already finished" in output and server.runs.keys() == {"trial0"}
    run, (result,) = server.runs["trial0"], folder.glob("probes/*.json")
    assert_mirrors(run, folder)
    assert run.summary["probe/phone/cpc"] == json.loads(result.read_text())["accuracy"]


def test_the_dashboard_is_saved_or_its_refusal_is_one_line(server, online):
    assert server.url in online(["dashboard", "trial"]).ends_with(0)
    (view,) = server.views
    assert "mi/infonce/mean" in view["spec"] and view["projectName"] == "trial"
    server.refused = {"UpsertView2"}
    output = online(["dashboard", "trial"]).ends_with(1)
    assert "cpc: error: W&B did not save" in output and "Traceback" not in output


@pytest.mark.parametrize("call", ["setup", "init"])
def test_a_client_that_will_not_start_ends_no_job(
    fit_arguments, tmp_path, caplog, monkeypatch, call
):
    monkeypatch.setattr(wandb, call, MagicMock(side_effect=RuntimeError("no socket")))
    assert main(fit_arguments(tmp_path, "--wandb", "p")) == 0 and "no socket" in caplog.text
    monkeypatch.undo()
    wandb.teardown()


def test_nor_does_one_that_breaks_and_the_next_start_catches_up(
    fit_arguments, tmp_path, server, online, offline
):
    broken = "import wandb; wandb.Run.log = lambda *_: 1 / 0"
    arguments = fit_arguments(tmp_path / "a", "--wandb", "trial")
    assert offline(arguments, before=broken).ends_with(0).count("W&B failed") == 1
    online(arguments).ends_with(0)
    (run,) = server.runs.values()
    assert_mirrors(run, tmp_path / "a")
