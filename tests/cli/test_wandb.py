import json
from unittest.mock import MagicMock

import pytest
import wandb

from cpc.cli import main
from cpc.runs import wandb_log
from cpc.runs.directory import read_record
from cpc.tasks.probe import evaluation
from tests.cli.jobs import fault
from tests.cli.outputs import metrics, wandb_history, wandb_records


def test_restarts_continue_one_run_with_each_row_once(fit_arguments, tmp_path, start):
    folder = tmp_path / "a"
    options = ["--wandb", "trial", "--trainer.max_steps", 200, "--trainer.log_every_n_steps", 1]
    arguments = fit_arguments(folder, *options, "--checkpoint_every", 90)
    # Each kill leaves W&B's file behind the metrics, and the second also ahead of the checkpoint.
    start([*arguments, *fault("SIGKILL", 95)], HOME=tmp_path).ends_with(-9)
    start([*arguments, *fault("SIGKILL", 179, group=True)], HOME=tmp_path).ends_with(-9)
    assert "Traceback" not in start([*arguments, *fault("SIGTERM", 190)], HOME=tmp_path).ends_with(
        143
    )
    start(arguments, HOME=tmp_path).ends_with(0)
    logs = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    assert [log.name for log in logs] == [f"run-{read_record(folder)['id']}.wandb"] * 4
    history = [row for log in logs for row in wandb_history(log)]
    for got, want in zip(history, metrics(folder), strict=True):
        assert got["trainer/global_step"] == want["step"]
        same = {name: value for name, value in want.items() if "second" not in name}
        assert {name: got[name] for name in same} == pytest.approx(same, rel=1e-5)


def test_probes_land_on_the_same_run_and_axis(fit_arguments, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_STEPS", 50)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder, options = tmp_path / "a", ["--model.loss", "i_alpha", "--keep_checkpoints", 2]
    assert main(fit_arguments(folder, *options, "--wandb", "p", "--wandb_checkpoints", "true")) == 0
    (first,) = folder.glob("wandb/offline-run-*/*.wandb")
    command = ["probe", str(folder), "--data", str(shards), "--task", "phone", "--all_checkpoints"]
    assert main(command) == 0
    (second,) = set(folder.glob("wandb/offline-run-*/*.wandb")) - {first}
    runs = [next(r.run for r in wandb_records(log) if r.HasField("run")) for log in (first, second)]
    assert {(run.run_id, run.project) for run in runs} == {(read_record(folder)["id"], "p")}
    assert (runs[0].run_group, runs[0].tags) == ("i_alpha 0.5", ["i_alpha", "seed 0"])
    assert {each.key: each.value_json for each in runs[0].config.update}["loss"] == '"i_alpha 0.5"'
    models = [r.artifact for r in wandb_records(first) if r.artifact.type == "model"]
    assert [max(each.aliases) for each in models] == ["step-3", "step-6"]
    results = [json.loads(path.read_text()) for path in sorted(folder.glob("probes/*.json"))]
    rows = wandb_history(second)
    assert [(row["trainer/global_step"], row["probe/phone/cpc"]) for row in rows] == [
        (result["step"], result["accuracy"]) for result in results
    ]
    assert any(name.startswith("probe/phone/table") for name in rows[-1])
    assert not (tmp_path / "home").exists()


def test_a_diverged_run_ends_as_failed(fit_arguments, tmp_path, refusal):
    refusal(*fit_arguments(tmp_path, "--wandb", "p", "--model.learning_rate", 1e30))
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert [r.exit.exit_code for r in wandb_records(log) if r.HasField("exit")] == [1]


@pytest.fixture
def online(monkeypatch):
    """Stands in for the calls that would reach a server."""
    for name in "setup", "login", "init", "teardown":
        monkeypatch.setattr(wandb, name, MagicMock())
    wandb.setup().settings.mode = "online"
    wandb.init.return_value.summary = {}


def modes():
    return [call.kwargs["mode"] for call in wandb.init.call_args_list]


def test_without_a_key_it_records_offline_and_says_how_to_sync(
    fit_arguments, tmp_path, online, caplog
):
    wandb.login.return_value = False
    assert main(fit_arguments(tmp_path, "--wandb", "p")) == 0
    wandb.login.assert_called_once_with(prompt=False, verify=False)
    assert modes() == ["offline"] and f"wandb sync {tmp_path}" in caplog.text


def test_no_failure_of_wandb_ends_the_job(fit_arguments, tmp_path, online, caplog):
    broken = MagicMock(**{"log.side_effect": BrokenPipeError})
    wandb.init.side_effect = [wandb.errors.CommError("no answer"), broken]
    assert main(fit_arguments(tmp_path, "--wandb", "p")) == 0
    assert modes() == ["online", "offline"] and caplog.text.count("W&B failed") == 1
    assert metrics(tmp_path)[-1]["step"] == 6


def test_nor_does_a_service_that_will_not_start(fit_arguments, tmp_path, online, caplog):
    wandb.setup.side_effect = RuntimeError("no socket")
    assert main(fit_arguments(tmp_path, "--wandb", "p")) == 0 and "no socket" in caplog.text


def test_online_it_sends_what_the_server_lacks(run, online):
    record, started = read_record(run), wandb.init.return_value
    record["config"]["wandb"], started.summary = "p", {"step": 2}
    with wandb_log.mirrored(run, record):
        assert [call.args[0]["step"] for call in started.log.call_args_list] == [4, 6]
