"""`rlcore record` writes what the policy really saw and did."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlcore
from rlcore.testing import RandomEnv
from rlcore_bc.datasets.dataset import open_dataset
from rlcore_bc.datasets.writers import write_episodes
from rlcore_bc.record import record

LOCAL = {"num_workers": 0, "framework": "numpy", "seed": 0, "lr": 0.01}
MEMORY = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}


def saved(folder, data, model=(), **settings):
    model = {"fcnet_hiddens": [8], "lstm_cell_size": 8, **dict(model)}
    config = LOCAL | {"input": data, "model": model, "optimizer": {"grads_per_step": 5}} | settings
    with rlcore.build("BC", config) as trainer:
        trainer.train()
        return trainer.save(folder / "policy")


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


@pytest.mark.parametrize("model", [{}, MEMORY], ids=["MLP", "LSTM"])
def test_minari_opens_the_recording_and_its_episodes_replay(model, minari, make_sample, tmp_path):
    data = make_sample(spaces.Box(-1, 1, (3,)), spaces.Box(-2, 2, (1,))).columns
    env_config = {"max_episode_steps": 15, "g": 5.0}
    run = saved(tmp_path, data, model, env="Pendulum-v1", env_config=env_config)
    record(run, tmp_path / "minari" / "lab" / "swing-v0", episodes=3, seed=7)
    dataset, policy = minari.load_dataset("lab/swing-v0"), rlcore.load_policy(run)
    assert (dataset.total_episodes, dataset.total_steps) == (3, 45)
    assert list(minari.list_local_datasets()) == ["lab/swing-v0"]
    env = dataset.recover_environment()
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        obs, _ = env.reset(seed=about["seed"])
        state, action, reward = policy.get_initial_state(), None, None
        for step in range(15):
            np.testing.assert_array_equal(episode.observations[step], obs)
            action, state, _ = policy.compute_single_action(obs, state, action, reward)
            np.testing.assert_array_equal(episode.actions[step], action)
            obs, reward, *ends, _ = env.step(action)
            assert [episode.terminations[step], episode.truncations[step]] == ends
            assert episode.rewards[step] == reward
        np.testing.assert_array_equal(episode.observations[15], obs)


def test_nests_are_recorded_alike_in_both_formats(minari, make_sample, tmp_path, columns_of):
    nest = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(-1, 1, (2,))]))
    env_config = {"observation_space": nest, "action_space": nest}
    run = saved(tmp_path, make_sample(nest, nest).columns, env=RandomEnv, env_config=env_config)
    for name in ("a.npz", "a"):
        record(run, tmp_path / name, episodes=4, seed=0, explore=True)
    first, second = (open_dataset(tmp_path / n, env_spaces=(nest, nest)) for n in ("a.npz", "a"))
    np.testing.assert_equal(columns_of(first), columns_of(second))
    assert [len(e) for e in minari.MinariDataset(tmp_path / "a" / "data")] == first.lengths.tolist()
    with np.load(tmp_path / "a.npz") as arrays:
        np.testing.assert_equal(arrays["observations/b/0"], columns_of(first)["obs/b/0"])


def test_images_are_stored_exactly(minari, make_sample, tmp_path):
    sample = make_sample(spaces.Box(0, 255, (32, 32, 3), np.uint8))
    write_episodes(tmp_path / "a", sample.episodes, sample.spaces)
    stored = minari.MinariDataset(tmp_path / "a" / "data")[0]
    np.testing.assert_array_equal(stored.observations, sample.episodes[0].observations)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_records_as_a_single_one(mode, balanced_poles, tmp_path, columns_of):
    poles = [lambda n=n: gymnasium.make("CartPole-v1", max_episode_steps=n) for n in (9, 2)]
    rlcore.register_env("two-poles", lambda: SyncVectorEnv(poles, autoreset_mode=mode, copy=False))
    run = saved(tmp_path, balanced_poles)
    record(run, tmp_path / "two.npz", episodes=2, env="two-poles", seed=0)
    limit = ["evaluation_max_episode_steps=9"]
    record(run, tmp_path / "one.npz", episodes=2, env="CartPole-v1", seed=0, set_=limit)
    two, one = (columns_of(open_dataset(tmp_path / name)) for name in ("two.npz", "one.npz"))
    np.testing.assert_equal(two, one)
    assert len(np.unique(one["obs"], axis=0)) == 18


def test_a_recording_and_its_clone_obey_the_masks_in_the_info(make_sample, tmp_path):
    taxi = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    run = saved(tmp_path, make_sample(spaces.Discrete(500), spaces.Discrete(6)).columns, env=taxi)
    record(run, tmp_path / "a.npz", episodes=2, seed=0, explore=True)
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["rewards"].min() == -1  # A forbidden pickup costs 10.
    with rlcore.build("BC", LOCAL | {"input": tmp_path / "a.npz", "env": taxi}) as clone:
        assert clone.evaluate(2, explore=True)["episode_reward_min"] >= -200


def test_what_cannot_be_recorded_is_refused(balanced_poles, tmp_path):
    run = saved(tmp_path, balanced_poles)
    (tmp_path / "old.npz").write_text("precious")
    for out, env, message in [
        ("a.npz", None, "needs an environment"),
        ("a.npz", "Acrobot-v1", "observation space"),
        ("old.npz", "CartPole-v1", "exists already"),
        ("a.csv", "CartPole-v1", "written as .npz"),
    ]:
        with pytest.raises(rlcore.ConfigError, match=message):
            record(run, tmp_path / out, env=env)
    with pytest.raises(rlcore.ConfigError, match="--set lr would change nothing"):
        record(run, tmp_path / "a.npz", env="CartPole-v1", set_=["lr=0.1"])
    with pytest.raises(rlcore.ConfigError, match="Lower --episodes"):
        record(run, tmp_path / "a.npz", env="CartPole-v1", episodes=10**12)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.npz", "policy"]
    assert (tmp_path / "old.npz").read_text() == "precious"


@pytest.mark.parametrize("name", ["a.npz", "a"])
def test_an_interrupted_recording_leaves_nothing(name, minari, sample, tmp_path):
    def episodes():
        yield sample.episodes[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_episodes(tmp_path / "out" / name, episodes(), sample.spaces)
    assert not list((tmp_path / "out").iterdir())
