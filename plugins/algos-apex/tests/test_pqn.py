from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import MASKED, numpy_ops, resolve_settings
from rlcore_apex.pqn import PQNSettings, add_targets

SMALL = {"env": testing.RandomEnv, "framework": "numpy", "seed": 0, "num_envs_per_worker": 8}
SMALL |= {"train_batch_size": 128, "sgd_minibatch_size": 32, "timesteps_per_iteration": 256}
SMALL |= {"model": {"fcnet_hiddens": [16]}}
QUICK = SMALL | {"lr": 0.003, "exploration_config": {"epsilon_timesteps": 1000}}


def targets(*, chances=(1, 1, 1), terminated=(0, 0, 0), valid=(1, 1, 1), **settings):
    """Of three steps that pay 1, 2 and 4, and lead to states that are worth 8, 16 and -32."""
    column = lambda values, kind: np.array(values, kind)[:, None]  # noqa: E731
    fragment = {
        "rewards": column([1, 2, 4], "f"),
        "terminated": column(terminated, bool),
        "valid": column(valid, bool),
        "action_logp": np.log(column(chances, "f")),
        "q_values": column([[0, 0], [8, 1], [2, 16], [MASKED, -32]], "f"),
    }
    policy = SimpleNamespace(
        settings=resolve_settings(PQNSettings, {"gamma": 0.5, "lambda": 0.5} | settings),
        compute=lambda fn, arrays, **more: fn(numpy_ops, **arrays, **more),
    )
    return add_targets(fragment, policy)["q_targets"][:, 0].tolist()


def test_a_target_mixes_the_best_next_value_with_the_next_target():
    assert targets() == [1 + 0.5 * (4 + 1.5), 2 + 0.5 * (8 - 6), 4 - 16]


def test_a_time_limit_is_bootstrapped_and_a_real_end_is_not():
    assert targets(valid=(1, 0, 1))[0] == 1 + 0.5 * 8
    assert targets(valid=(1, 0, 1), terminated=(1, 0, 0))[0] == 1


def test_the_trace_ends_before_an_exploring_step_unless_it_is_to_go_through():
    assert targets(chances=(1, 0.05, 1)) == [1 + 0.5 * 8, *targets()[1:]]
    assert targets(chances=(1, 0.05, 1), trace_through_exploration=True) == targets()


def test_it_learns_to_match_a_sign(backend):
    config = QUICK | {"env": testing.MatchEnv, "framework": backend}
    testing.check_learning("PQN", config, 0.9, 10_000, greedy_episodes=20)


def test_it_learns_in_any_units():
    config = QUICK | {"env": testing.MatchEnv}
    testing.check_units("PQN", config, 0.9, 10_000, greedy_episodes=20)


def test_it_learns_with_memory():
    config = QUICK | {"env": testing.CueEnv, "model": {"fcnet_hiddens": [16], "use_lstm": True}}
    testing.check_learning("PQN", config, 0.9, 60_000, greedy_episodes=20)


@pytest.mark.ray
@pytest.mark.slow
def test_it_learns_from_remote_workers():
    config = QUICK | {"env": testing.MatchEnv, "num_workers": 2}
    testing.check_learning("PQN", config, 0.9, 10_000, greedy_episodes=20)
    rlcore.shutdown()


def test_each_framework_computes_what_numpy_does(framework):
    testing.check_backend_parity("PQN", SMALL, ["numpy", framework])


def test_several_devices_give_the_gradients_of_one(backend):
    testing.check_shard_equivalence("PQN", SMALL | {"framework": backend}, [3])


def test_it_needs_discrete_actions():
    with pytest.raises(rlcore.ConfigError, match="PQN need Discrete actions"):
        rlcore.build("PQN", SMALL | {"env_config": {"action_space": spaces.Box(-1, 1, (1,))}})


@pytest.mark.parametrize("way", ["resume", "restore", "initial_weights"])
def test_a_checkpoint_from_before_the_setting_dueling_keeps_its_value_head(way):
    folder = Path(__file__).with_name("pqn-with-a-value-head")
    config = {"env": "CartPole-v1", "framework": "numpy"}
    config |= {"initial_weights": folder} if way == "initial_weights" else {}
    with rlcore.restore(folder) if way == "resume" else rlcore.build("PQN", config) as trainer:
        if way == "restore":
            trainer.restore(folder)
        saved = rlcore.load_policy(folder).get_weights()
        assert "q/head/value/w" in saved
        np.testing.assert_equal(trainer.get_policy().get_weights(), saved)
        trainer.train()
