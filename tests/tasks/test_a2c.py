import csv
import multiprocessing
import signal
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import cpc
from cpc import models
from cpc.cli import main
from cpc.data.environments import Environments
from cpc.data.spaces import Actions, Observations
from cpc.report import returns
from cpc.report.study import Run
from cpc.runs.checkpoint import Checkpoint
from cpc.runs.metrics import read_metrics
from cpc.tasks.a2c import A2C
from cpc.tasks.a2c.returns import RewardScaler, advantages
from cpc.tasks.a2c.rollout import RolloutCollector
from tests.tasks import toys

CONTEXTS = [models.LSTMContext, models.GRUContext, models.TransformerContext]


def learner(env="Clock-v0", context=models.LSTMContext, **options):
    environments = Environments(env, batch_size=6, previous_action=False)
    parts = partial(models.ObservationEncoder, dim=8, hidden=8), partial(context, dim=8)
    a2c = A2C(environments.layout, *parts, steps=2, unroll=9, **options)
    return a2c, RolloutCollector(models.Agent(a2c.backbone, a2c.policy), environments)


def fit(run_dir, *options, env="Cue-v0"):
    small = ["--model.context.dim", 32, "--model.unroll", 6, "--model.steps", 2]
    small += ["--data.batch_size", 8, "--trainer.max_steps", 4, "--trainer.log_every_n_steps", 2]
    command = ["fit", "--config", "a2c-fast", "--data.env", env, "--run_dir", run_dir]
    return list(map(str, [*command, *small, *options]))


@pytest.mark.parametrize("context", CONTEXTS)
def test_truncation_bootstraps_and_termination_does_not(context):
    a2c, collector = learner(context=context)
    with torch.no_grad():  # The value at each time of an episode that is read from its start.
        c = a2c.backbone(torch.eye(5)[None]).c
        worth = a2c.policy(c, torch.zeros(1, 5, 1)).value[0]
    kinds = set()
    for rollout in collector.collect(9), collector.collect(9), collector.collect(9):
        time = rollout.observations.argmax(dim=2)
        terminated = (rollout.actions[..., 0] == 1) & (time > 0)
        assert torch.equal(rollout.rewards, time + 1.0)  # No step is only a reset.
        assert torch.equal(rollout.ended, terminated | (time == 3))
        assert torch.equal(rollout.episodes.diff() != 0, time[:, 1:] == 0)
        torch.testing.assert_close(rollout.values, worth[time])
        torch.testing.assert_close(rollout.next_values, worth[time + 1] * ~terminated)
        kinds |= {*zip(terminated.flatten().tolist(), (time == 3).flatten().tolist(), strict=True)}
    assert len(kinds) == 4
    assert all(total == length * (length + 1) / 2 for total, length in collector.finished)


@pytest.mark.parametrize("trace", [0, 0.6, 1])
def test_advantages_are_the_mixture_of_n_step_returns(trace):
    rollout = learner()[1].collect(9)
    got = advantages(rollout, discount=0.9, trace=trace)
    for row, start in np.ndindex(got.shape):
        end = next(t for t in range(start, 9) if rollout.ended[row, t] or t == 8)
        want = -rollout.values[row, start]
        for n, t in enumerate(range(start, end + 1)):
            paid = sum(0.9**k * rollout.rewards[row, start + k] for k in range(n + 1))
            share = trace**n * (1 if t == end else 1 - trace)
            want = want + share * (paid + 0.9 ** (n + 1) * rollout.next_values[row, t])
        assert got[row, start] == pytest.approx(float(want), abs=1e-5)


def test_rewards_are_scaled_by_the_spread_of_their_discounted_sums():
    scale, rewards = RewardScaler(0.5), torch.tensor([[4.0, 2, 8, 1]])
    ended = torch.tensor([[False, False, True, False]])
    scale(rewards[:, :2], ended[:, :2])
    got = scale(rewards[:, 2:], ended[:, 2:])
    torch.testing.assert_close(got, rewards[:, 2:] / np.std([4, 4, 10, 1]))


@pytest.mark.parametrize("context", CONTEXTS)
def test_the_update_sees_what_the_actor_saw_and_predicts_within_episodes(context):
    a2c, collector = learner(context=context)
    collector.collect(9)
    rollout, seen = collector.collect(9), []
    a2c.policy.register_forward_hook(lambda *call: seen.append(call[2].value))
    _, outcome = a2c.losses(rollout)
    torch.testing.assert_close(seen[0], rollout.values)
    time = rollout.observations.argmax(dim=2)
    assert outcome.step_predictions.tolist() == [(time[:, k:] >= k).sum() for k in (1, 2)]


def test_cpc_adds_only_heads_and_trains_the_agents_own_network():
    states = []
    for loss in "none", "infonce":
        torch.manual_seed(0)
        a2c, collector = learner(loss=loss)
        states.append(a2c.state_dict())
    assert states[1].keys() - states[0].keys() == {"objective.heads"}
    assert all(torch.equal(weight, states[1][name]) for name, weight in states[0].items())
    torch.nn.init.normal_(a2c.objective.heads)
    a2c.losses(collector.collect(9))[1].loss.backward()
    assert all(each.grad.any() for each in a2c.backbone.parameters())
    assert a2c.policy.heads.weight.grad is None


def test_the_policy_samples_what_it_scores():
    policy, c = models.Policy(4, [2, 3], 1), torch.randn(4).expand(20_000, 4)
    torch.nn.init.normal_(policy.heads.weight, std=0.5)
    with torch.no_grad():
        actions = policy.sample(c)[0]
        outputs, judged = policy.heads(c[0]), policy(c, actions)
    parts = [torch.distributions.Categorical(logits=each) for each in (outputs[:2], outputs[3:6])]
    parts.append(torch.distributions.Normal(outputs[6], np.exp(-0.5)))
    want = sum(part.log_prob(each) for part, each in zip(parts, actions.T, strict=True))
    torch.testing.assert_close(judged.log_probability, want)
    assert judged.entropy[0] == pytest.approx(
        sum(each.entropy().item() for each in parts), abs=1e-5
    )
    assert judged.entropy[0] == pytest.approx(-want.mean().item(), abs=0.03)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.Tuple([spaces.Box(-5, 5, (2, 2)), spaces.Dict(a=spaces.Discrete(2))]),
    ],
)
def test_observations_flatten_as_in_gymnasium(space):
    batched = batch_space(space, 5)
    batched.seed(0)
    batch = batched.sample()
    want = [spaces.flatten(space, each) for each in iterate(batched, batch)]
    assert np.array_equal(np.concatenate(Observations(space).flatten(batch), axis=1), want)


def test_actions_span_their_space():
    got = Actions(toys.Anything().action_space).unflatten(np.float32([[1, 0, 1, 0, 1, 9, 0]]))
    np.testing.assert_equal(got, {"gear": [[2, -2]], "keys": [[1, 0, 1]], "wheel": [[1, 1]]})


@pytest.mark.parametrize(
    ("image", "seen"),
    [
        ([20, 120, 3], [20, 96, 3]),
        ([3, 20, 120], [20, 96, 3]),
        ([84, 84], [84, 84, 1]),
        ([4, 20, 30, 3], [20, 30, 12]),
    ],
)
def test_any_mixture_of_spaces_trains(tmp_path, image, seen):
    options = ["--data.env_args", f"{{image: {image}}}", "--model.loss", "i_alpha"]
    assert main(fit(tmp_path, *options, env="Anything-v0")) == 0
    assert cpc.load(tmp_path).encoder.image == seen


@pytest.mark.parametrize(
    "env", ["MiniGrid-Empty-5x5-v0", "popgym-BattleshipEasy-v0", "Pendulum-v1"]
)
def test_other_packages_environments_train(tmp_path, env):
    options = ["--model.loss", "nwj", "--trainer.accumulate_grad_batches", 2]
    assert main(fit(tmp_path, *options, env=env)) == 0
    assert read_metrics(tmp_path)[-1]["frames"] == 4 * 2 * 6 * 8


def test_an_agent_learns_what_needs_memory_and_plays_once_loaded(tmp_path):
    options = [
        "--trainer.max_steps",
        150,
        "--model.learning_rate",
        0.01,
        "--model.cpc_weight",
        0.01,
    ]
    assert main(fit(tmp_path, *options, "--data.previous_action", "false")) == 0
    environments = Environments("Cue-v0", batch_size=50, previous_action=False)
    assert RolloutCollector(cpc.load_agent(tmp_path), environments).collect(3).rewards.sum() > 45


def test_a_run_repeats_by_its_seed_and_resumes(tmp_path, refusal):
    for name in "ab":
        assert main(fit(tmp_path / name, env="CartPole-v1")) == 0
    first, second = (Checkpoint.read(tmp_path / name).content["state_dict"] for name in "ab")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert main(fit(tmp_path / "a", "--trainer.max_steps", 8, env="CartPole-v1")) == 0
    assert [row["frames"] for row in read_metrics(tmp_path / "a")] == [96, 192, 288, 384]
    resumed = Checkpoint.read(tmp_path / "a").content
    assert resumed["state_dict"]["reward_scale.moments.sums"][0] == 384
    assert resumed["optimizer_states"][0]["state"][0]["step"] == 8
    assert "data.env was CartPole-v1" in refusal(*fit(tmp_path / "b"))
    assert "Nothing-v0 cannot be made" in refusal(*fit(tmp_path / "c", env="Nothing-v0"))
    assert "use it from Python" in refusal(
        "embed", tmp_path / "a", tmp_path, "--out", tmp_path / "f"
    )


def test_a_signal_saves_and_leaves_no_environment_running(tmp_path, monkeypatch):
    play = RolloutCollector.collect
    monkeypatch.setattr(
        RolloutCollector, "collect", lambda *each: signal.raise_signal(15) or play(*each)
    )
    before = set(multiprocessing.active_children())
    assert main(fit(tmp_path, "--data.asynchronous", "true", "--data.batch_size", 2)) == 143
    assert Checkpoint.read(tmp_path).step == 1 and set(multiprocessing.active_children()) <= before


def test_an_interval_without_episodes_takes_the_return_of_those_under_way():
    rows = [
        {"frames": 10},
        {"frames": 20, "episode_return": 1},
        {"frames": 25, "episode_return": 6},
    ]
    run = Run(None, {}, rows, [])
    assert (returns.mean_return(run), returns.final_return(run)) == (2, 6)


def test_each_environment_is_compared_with_its_own_plain_agent(tmp_path):
    for env, loss, seed in np.ndindex(2, 2, 2):
        options = ["--model.loss", ["infonce", "none"][loss], "--seed_everything", seed]
        folder = tmp_path / f"runs/{env}{loss}{seed}"
        assert main(fit(folder, *options, env=["Clock-v0", "Cue-v0"][env])) == 0
    assert main(["compare", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 0
    table = {
        row["features"]: row
        for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    }
    assert list(table) == [f"{e}-v0: {l}" for e in ("Clock", "Cue") for l in ("no CPC", "InfoNCE")]  # noqa: E741
    means = {
        folder.name: np.mean([row["episode_return"] for row in read_metrics(folder)])
        for folder in (tmp_path / "runs").iterdir()
    }
    gain = (means["100"] + means["101"] - means["110"] - means["111"]) / 2
    got = table["Cue-v0: InfoNCE"]["Mean return over training: difference"]
    assert float(got) == pytest.approx(gain, abs=1e-4)
    assert (tmp_path / "index.html").read_text().count("<img") == 1


def test_one_step_episodes_log_no_cpc_loss_and_say_why(tmp_path, caplog, capsys):
    assert main(fit(tmp_path / "a", "--trainer.max_steps", 4, env="Bandit-v0")) == 0
    assert "nothing to predict" in caplog.text
    assert "nan" not in (tmp_path / "a/metrics.csv").read_text()
    assert main(["compare", str(tmp_path / "a"), "--out", str(tmp_path)]) == 0
    table = capsys.readouterr().out
    assert "nothing to predict" in table and "nan" not in table
