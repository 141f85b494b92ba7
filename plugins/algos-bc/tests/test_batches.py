"""What the learner is given."""

from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv, first_batches

LSTM = {
    "use_lstm": True,
    "lstm_cell_size": 8,
    "max_seq_len": 4,
    "lstm_use_prev_action": True,
    "lstm_use_prev_reward": True,
}


def config_for(source, model=(), **settings):
    model = {"fcnet_hiddens": [8], **dict(model)}
    local = {"num_workers": 0, "framework": "numpy", "seed": 0, "validation_fraction": 0}
    return {"input": source, "model": model, **local, **settings}


def numbered(lengths):
    """Each step's observation is its episode and its number in it."""
    obs = np.array([[episode, step] for episode, n in enumerate(lengths) for step in range(n)])
    actions = np.arange(len(obs)) * 7 % 3
    return {"obs": obs, "actions": actions, "rewards": obs[:, 1] / 2, "episode": obs[:, 0]}


@pytest.mark.parametrize("model", [{}, LSTM], ids=["steps", "sequences"])
def test_one_dataset_in_each_format_gives_the_same_batches(kind, model, sample, tmp_path):
    expected = first_batches("BC", config_for(sample.columns, model, batch_size=12), 3)
    for memory in (0, 1):
        folder = tmp_path / str(memory)
        folder.mkdir()
        config = config_for(sample.save(kind, folder), model, batch_size=12, input_memory_mb=memory)
        np.testing.assert_equal(first_batches("BC", config, 3), expected)


@pytest.mark.parametrize("model", [{}, LSTM], ids=["steps", "sequences"])
def test_every_training_step_is_as_likely_and_held_out_ones_are_never_drawn(model):
    lengths = [1, 9, 2, 4, 6, 3, 1, 13]
    config = config_for(numbered(lengths), model, batch_size=200, validation_fraction=0.25, lr=0)
    batches = first_batches("BC", config, 150)
    drawn = Counter(
        tuple(obs) for batch in batches for obs in batch["obs"][batch["valid"]].tolist()
    )
    episodes = {int(episode) for episode, _ in drawn}
    assert len(episodes) == 6
    assert len(drawn) == sum(lengths[episode] for episode in episodes)
    assert max(drawn.values()) < 1.3 * min(drawn.values())


def step_by_step(policy, data):
    """The log-probability of each recorded action, for a policy that plays along."""
    found, action, reward = {}, None, None
    for obs, next_action, next_reward in zip(
        data["obs"], data["actions"], data["rewards"], strict=True
    ):
        if obs[1] == 0:
            state, action, reward = policy.get_initial_state(), None, None
        answers = (policy.compute_single_action(obs, state, action, reward) for _ in range(1000))
        _, state, extra = next(answer for answer in answers if answer[0] == next_action)
        found[tuple(obs)], action, reward = extra["action_logp"], next_action, next_reward
    return found


def sharpened(trainer):
    """Make the outputs depend clearly on the memory, as they do not at first."""
    policy = trainer.get_policy()
    weights = policy.get_weights()
    policy.set_weights({k: x * (30 if "/head/" in k else 1) for k, x in weights.items()})
    return policy


def test_sequences_are_learned_with_the_memory_of_the_whole_episode(backend):
    data = numbered([11, 1, 4, 2, 9])
    config = config_for(data, LSTM, batch_size=8, lr=0, framework=backend)
    with rlcore.build("BC", config) as trainer:
        policy = sharpened(trainer)
        expected, seen = step_by_step(policy, data), set()
        trainer.workers.sync_weights()
        for _ in range(100):
            (batch,) = trainer.workers.sample()
            steps = [tuple(obs) for obs in batch["obs"][batch["valid"]].tolist()]
            found = policy.evaluate_batch(batch)["action_logp"][batch["valid"]]
            np.testing.assert_allclose(found, [expected[step] for step in steps], atol=1e-5)
            seen.update(steps)
    assert seen == expected.keys()


def test_an_episode_that_fits_a_window_is_never_split():
    config = config_for(numbered([3, 4, 1, 2]), LSTM, batch_size=40)
    for batch in first_batches("BC", config, 20):
        assert batch["episode_start"][0].all()


def test_a_very_long_episode_is_learned_from_all_over_at_once():
    batches = first_batches("BC", config_for(numbered([50_000]), LSTM, batch_size=40), 10)
    steps = np.concatenate([batch["obs"][..., 1].ravel() for batch in batches])
    assert np.histogram(steps, 4, (0, 50_000))[0].all()


@pytest.mark.parametrize("model", [{}, LSTM], ids=["steps", "sequences"])
def test_validation_loss_is_the_mean_over_the_held_out_steps(model):
    data = numbered([11, 7, 6, 9])
    config = config_for(data, model, batch_size=7, validation_fraction=0.5)
    with rlcore.build("BC", config | {"optimizer": {"grads_per_step": 1}}) as trainer:
        trained_on = {e for _ in range(30) for e in trainer.workers.sample()[0]["obs"][0, :, 0]}
        policy = sharpened(trainer)
        result = trainer.train()
        held_out = [x for (e, _), x in step_by_step(policy, data).items() if e not in trained_on]
    assert len(trained_on) == 2
    assert result["validation_loss"] == pytest.approx(-np.mean(held_out), abs=1e-5)


def test_recorded_images_are_processed_as_live_ones(framework):
    space = spaces.Box(0, 255, (20, 30, 3), np.uint8)
    space.seed(0)
    image = space.sample()
    model = {"dim": 12, "zero_mean": True, "channel_major": True}
    config = config_for({"obs": [image], "actions": [1]}, model, batch_size=1, framework=framework)
    config |= {"env": RandomEnv, "env_config": {"observation_space": space}}
    with rlcore.build("BC", config) as trainer:
        (batch,) = trainer.workers.sample()
        policy = sharpened(trainer)
        action, _, extra = policy.compute_single_action(image, full_fetch=True)
        batch["actions"] = np.array([[action]])
        assert batch["obs"].shape == (1, 1, 1, 12, 12)
        assert batch["obs"].dtype == np.uint8
        recorded = policy.evaluate_batch(batch)["action_logp"].item()
    assert recorded == pytest.approx(extra["action_logp"], abs=1e-5)


@pytest.mark.ray
def test_each_worker_draws_from_its_own_share():
    with rlcore.build("BC", config_for(numbered([10, 20, 10]), num_workers=2)) as trainer:
        drawn = [set(), set()]
        for _ in range(5):
            for steps, batch in zip(drawn, trainer.workers.sample(), strict=True):
                steps.update(map(tuple, batch["obs"][0].tolist()))
    everything = list(map(tuple, numbered([10, 20, 10])["obs"].tolist()))
    assert drawn == [set(everything[:20]), set(everything[20:])]
