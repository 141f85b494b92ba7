"""`precision: bfloat16`. Processors without it give the same numbers slowly, so these pretend."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import MatchEnv, RandomEnv, check_learning, installed_backends

MODULES = {"torch": "rlcore_torch.products", "jax": "rlcore_jax.backend"}
PIXELS = {"observation_space": spaces.Box(0, 255, (2, 24, 24), np.uint8)}


@pytest.fixture(params=sorted(MODULES.keys() & set(installed_backends())))
def able(request, monkeypatch):
    monkeypatch.setattr(f"{MODULES[request.param]}.cpu_features", lambda: {"bfloat16"})
    return request.param


def trained(**config):
    config = {"seed": 0, "train_batch_size": 256, "num_sgd_iter": 2, "lr": 3e-3} | config
    with rlcore.build("PPO", config, RandomEnv) as trainer:
        trainer.train()
        return trainer.get_policy(), trainer.workers.sample()[0]


@pytest.mark.parametrize("env_config", [{}, PIXELS], ids=["vectors", "pixels"])
def test_acting_and_learning_agree_far_within_ppos_clip(able, env_config):
    policy, fragment = trained(framework=able, precision="bfloat16", env_config=env_config)
    _, learned = policy.compute_gradients(
        {key: x[: len(fragment["valid"])] for key, x in fragment.items()}
    )
    # The mean of ratio - 1 - log(ratio): ratios lie about 0.5% from 1 at most, and the clip at 20%.
    assert abs(learned.metrics["kl"]) < 1e-5
    _, arrays = policy.get_state()
    assert {x.dtype for x in arrays.values()} == {np.dtype(np.float32)}

    exact, _ = trained(framework=able, env_config=env_config)
    name = next(key for key in exact.get_weights() if key.endswith("head/policy/w"))
    assert not np.array_equal(policy.get_weights()[name], exact.get_weights()[name])


def test_vtrace_learns_in_it(able):
    config = {"env": MatchEnv, "framework": able, "precision": "bfloat16"}
    check_learning("IMPALA", config, 1.0, 30_000, greedy_episodes=20)


def test_where_it_is_lacking_the_run_says_so_and_is_a_float32_run(backend, monkeypatch, caplog):
    if backend in MODULES:
        monkeypatch.setattr(f"{MODULES[backend]}.cpu_features", frozenset)
    asked, plain = (trained(framework=backend, precision=x)[0] for x in ("bfloat16", "float32"))
    assert sum("has no bfloat16" in text for text in caplog.messages) == 1
    np.testing.assert_equal(asked.get_weights(), plain.get_weights())
