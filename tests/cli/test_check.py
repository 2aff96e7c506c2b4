"""`cpc check`, and the same comparison at the start of `cpc fit`."""

import pytest
import torch

from cpc.cli import main
from cpc.contrast import scoring
from cpc.runs.checkpoint import Checkpoint
from tests.cli.outputs import assert_same_run


def outcomes(report):
    return [line.split()[0] for line in report.partition("\n\n")[2].splitlines()]


def test_every_check_holds_on_two_ranks(start_ranks):
    first, second = start_ranks(2, ["check", "--trainer.devices", 2, "--trainer.accelerator=cpu"])
    report = first.ends_with(0)
    assert outcomes(report) == ["ok"] * 5 + ["All"] and "2 x CPU" in report
    assert "ok" not in second.ends_with(0)


def test_wrong_arithmetic_and_a_wrong_resume_fail(monkeypatch, capsys):
    product = scoring._product

    def wrong_when_tuned(left, right):
        return product(left, right) * (2 if torch.backends.mkldnn.enabled else 1)

    monkeypatch.setattr(scoring, "_product", wrong_when_tuned)
    monkeypatch.setattr("cpc.data.loading.module._BatchNumbers.__iter__", lambda _: iter(range(99)))
    assert main(["check", "--trainer.accelerator=cpu"]) == 1
    report, errors = capsys.readouterr()
    assert outcomes(report) == ["FAILED"] * 3 + ["skipped", "FAILED"]
    assert "4 checks failed" in errors


def test_ranks_that_drop_each_others_gradients_fail(start_ranks):
    forgetful = """
from cpc.contrast import gather, objective
objective.gather_pool = lambda local, ranks_per_pool: gather.gather_pool(
    local.detach(), ranks_per_pool
)
from cpc.cli.check import resume
from cpc.tasks.pretrain.self_check import Verdict
resume.check_resume = lambda _: Verdict("resume", None, "")
"""
    arguments = ["check", "--trainer.devices", 2, "--trainer.accelerator=cpu"]
    first, second = start_ranks(2, arguments, before=forgetful)
    assert "FAILED     gathered gradients" in first.ends_with(1)
    second.ends_with(1)


@pytest.mark.parametrize("factor", [1, -1, torch.nan])
def test_fit_takes_the_plain_step_if_the_tuned_one_disagrees(
    fit_arguments, run, tmp_path, monkeypatch, caplog, factor
):
    def prepared(function, compiled):
        if compiled and function is scoring._gradient:
            return lambda *arguments: factor * function(*arguments)
        return function

    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(scoring, "_maybe_compiled", prepared)
    assert main(fit_arguments(tmp_path, "--model.compile", "true")) == 0
    assert ("takes the plain one" in caplog.text) == (factor != 1)
    assert_same_run(tmp_path, run)  # The trial itself leaves no trace.
    assert Checkpoint.read(tmp_path).about["compiled"]  # So the same command resumes it.
