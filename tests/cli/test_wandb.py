import sys
from unittest.mock import MagicMock

import pytest

from cpc.runs import wandb_log
from cpc.runs.directory import read_record
from tests.cli.jobs import fault
from tests.cli.outputs import metrics, wandb_history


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
        assert got["trainer/global_step"] == want.pop("step")
        same = {name: value for name, value in want.items() if "second" not in name}
        assert {name: got[name] for name in same} == pytest.approx(same, rel=1e-5)


@pytest.fixture
def online(monkeypatch, tmp_path):
    """Stands in for the library, as it is with a server."""
    wandb, mirror = MagicMock(), MagicMock()
    wandb.setup().settings.mode = "online"
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(wandb_log, "WandbMirror", mirror)
    monkeypatch.setattr(wandb_log, "_offline_steps", lambda *_: [])
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path))
    return wandb, mirror


def test_without_a_key_wandb_is_started_offline(tmp_path, online):
    wandb, mirror = online
    wandb.login.return_value = False
    with wandb_log.wandb_loggers("trial", tmp_path, "id", {}):
        assert mirror.call_args.kwargs["mode"] == "offline"
    wandb.login.assert_called_once_with(prompt=False, verify=False)


def test_online_the_server_says_what_it_has(tmp_path, online):
    online[1]().experiment.summary = {"trainer/global_step": 70}
    with wandb_log.wandb_loggers("trial", tmp_path, "id", {}) as (logger,):
        assert logger.sent == 70
