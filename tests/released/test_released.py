"""What a release stored must open, compare and resume today. make.py wrote the archives."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import cpc
from cpc.cli import main
from cpc.data.shards import Shards
from cpc.data.shards.writer import fingerprint
from cpc.report.study import Study
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.directory import read_record
from cpc.runs.resume import differences
from tests.cli.outputs import metrics, weights
from tests.cli.wandb_server import serving
from tests.released.make import EMBEDDED, PROBES, RUNS, STAIRCASE


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda p: p.name
)
def release(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    monkeypatch.chdir(tmp_path / "release")


def fit(kind, run_dir, *more):
    """The command that made this kind of run."""
    recipe, _, options = RUNS[kind]
    files = ["--config", recipe, "--config", f"inputs/{kind}.yaml"]
    return ["fit", *files, *options, "--run_dir", run_dir, *more]


@pytest.mark.parametrize(
    ("modality", "member"), [("audio", "wav"), ("images", "png"), ("text", "txt")]
)
def test_shards_give_back_every_item(modality, member):
    shards = Shards(f"shards/{modality}")
    found = [fingerprint(shards.read(item, member)) for item in range(len(shards.index))]
    assert found and found == shards.index["fingerprint"].tolist()


@pytest.mark.parametrize("kind", RUNS)
def test_a_stopped_run_resumes_to_where_the_release_finished(kind):
    identity = read_record(Path("stopped", kind))["id"]
    assert main(fit(kind, f"stopped/{kind}")) == 0
    resumed, finished = Path("stopped", kind), Path("finished", kind)
    assert [row["step"] for row in metrics(resumed)] == [2, 4, 6]
    assert read_record(resumed)["id"] == identity and Checkpoint.read(resumed).step == 6
    if kind != "agent":  # A resumed agent starts new episodes.
        torch.testing.assert_close(weights(resumed), weights(finished), atol=1e-3, rtol=0)
        assert metrics(resumed)[-1]["loss"] == pytest.approx(
            metrics(finished)[-1]["loss"], abs=1e-3
        )


@pytest.mark.parametrize("kind", RUNS)
def test_a_finished_run_is_left_alone_and_its_config_extends_it(kind):
    folder = Path("finished", kind)
    before = {path: path.read_bytes() for path in folder.rglob("*.ckpt")}
    command = ["fit", "--config", str(shutil.copy(folder / "config.yaml", "mine.yaml"))]
    assert main([*command, "--wandb=null"]) == 0
    assert before == {path: path.read_bytes() for path in before}
    assert main([*command, "--wandb=null", "--trainer.max_steps=7"]) == 0
    assert metrics(folder)[-1]["step"] == 7


def test_a_stopped_runs_offline_wandb_part_joins_its_continuation(start, tmp_path):
    start(fit("speech", "stopped/speech"), HOME=tmp_path).ends_with(0)
    with serving() as server:
        parts = sorted(Path("stopped/speech/wandb").glob("offline-run-*"))
        start(["sync", *parts], launcher="wandb", HOME=tmp_path, **server.variables).ends_with(0)
    assert [sorted(run.steps) for run in server.runs.values()] == [[2, 4, 6]]


@pytest.mark.parametrize(("kind", "data", "task"), PROBES)
def test_a_probe_keeps_its_name_protocol_and_figure(kind, data, task, monkeypatch):
    monkeypatch.setattr("cpc.tasks.probe.linear.evaluation.MIN_STEPS", 200)
    (path,) = Path("finished", kind).glob(f"probes/{task}-*.json")
    stored, command = json.loads(path.read_text()), ["--data", data, "--task", task]
    path.unlink()
    assert main(["probe", f"finished/{kind}", *command]) == 0
    again = json.loads(path.read_text())
    assert (again["protocol"], again["network"]) == (stored["protocol"], stored["network"])
    assert again["accuracy"] == pytest.approx(stored["accuracy"], abs=0.06)


@pytest.mark.parametrize(("kind", "source"), EMBEDDED.items())
def test_features_count_as_done_and_come_out_the_same(kind, source, capsys):
    command = ["embed", f"finished/{kind}", source, "--out"]
    assert main([*command, f"features/{kind}"]) == 0 and "Wrote 0 files" in capsys.readouterr().out
    assert main([*command, "again"]) == 0
    paths = list(Path("features", kind).rglob("*.npy"))
    assert paths
    for path in paths:
        again = np.load("again" / path.relative_to(Path("features", kind)))
        np.testing.assert_allclose(again, np.load(path), atol=1e-4)


def test_an_agent_loads_and_acts():
    agent = cpc.load_agent("finished/agent")
    actions, _, _ = agent(torch.zeros(3, 6), torch.zeros(3, dtype=torch.int32), None)
    assert set(actions.flatten().tolist()) <= {0, 1}


def test_the_comparison_has_the_releases_figures():
    assert main(["compare", "finished", "--out", "again"]) == 0
    stored, again = (
        list(csv.DictReader(Path(folder, "table.csv").read_text().splitlines()))
        for folder in ("report", "again")
    )
    for old, new in zip(stored, again, strict=True):
        assert old.items() <= new.items()


def test_mi_results_are_recognised_and_their_traces_reused(monkeypatch):
    stored = json.loads(Path("mi/estimate.json").read_text())
    assert main(["mi", "estimate", "inputs/x.npy", "inputs/y.npy", "--out=mi/estimate.json"]) == 0
    again = json.loads(Path("mi/estimate.json").read_text())
    assert stored.keys() <= again.keys() and again["nats"] == pytest.approx(stored["nats"], abs=0.1)
    table = Path("mi/benchmark/staircase-gaussian.csv")
    before = table.read_text()
    table.unlink()
    monkeypatch.delattr("cpc.tasks.mi.paper.staircase.StaircaseRun.train")
    assert main(["mi", "benchmark", *STAIRCASE, "--bounds=infonce", "--out=mi/benchmark"]) == 0
    assert table.read_text() == before


@pytest.mark.parametrize(
    ("keys", "option"),
    [
        (["model", "temperature"], "--model.temperature=2"),
        (["model", "encoder", "init_args", "frames"], "--model.encoder.frames=2"),
        (["model", "context", "init_args", "layers"], "--model.context.layers=2"),
        (["data", "held_out"], "--data.held_out=2"),
    ],
)
def test_an_option_that_a_run_predates_counts_as_its_default(keys, option):
    *parents, name = keys
    old = read_record(Path("finished/speech"))
    section = old["config"]
    for parent in parents:
        section = section[parent]
    del section[name]
    Path("finished/speech/run.json").write_text(json.dumps(old))
    for folder, more in ("same", []), ("seed1", ["--seed_everything=1"]), ("other", [option]):
        assert main(fit("speech", folder, "--wandb=null", *more)) == 0
    assert differences(old, read_record(Path("same"))) == []
    (difference,) = differences(old, read_record(Path("other")))
    assert name in difference
    study = Study.read([Path("finished/speech"), Path("seed1"), Path("other")])
    assert [len(variant.runs) for variant in study.variants] == [2, 1]
