import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
import rlcore_sac
from rlcore import testing
from rlcore.api import numpy_ops, read_preset
from rlcore_sac.distribution import SquashedGaussian

ACTIONS = spaces.Box(-2, 4, (2,))
SMALL = {
    "env": testing.RandomEnv,
    "env_config": {"action_space": ACTIONS},
    "framework": "numpy",
    "seed": 0,
    "model": {"fcnet_hiddens": [16, 16]},
    "buffer_size": 2000,
    "learning_starts": 64,
    "train_batch_size": 32,
    "training_intensity": 16,
    "timesteps_per_iteration": 200,
    "lr": 0.005,
}


either = pytest.mark.parametrize("name", ["SAC", "TD3"])
MATCH = SMALL | {"env": testing.MatchEnv}
QUICK = {"SAC": {}, "TD3": {"exploration_config": {"random_timesteps": 200}}}


def learned(result):
    return result["info"]["learner"]["default_policy"]


@pytest.mark.learning
@either
def test_it_learns_pendulum(name, backend):
    config = read_preset(name, "pendulum").config | {"framework": backend}
    print(testing.check_learning(name, config, -200, 40_000)["timesteps_total"])


@either
def test_it_learns_to_match_a_sign(name, backend):
    config = MATCH | QUICK[name] | {"framework": backend}
    testing.check_learning(name, config, 0.85, 4000, greedy_episodes=20)


@pytest.mark.parametrize("name", ["SAC", pytest.param("TD3", marks=pytest.mark.slow)])
def test_it_learns_in_any_units(name):
    testing.check_units(name, MATCH | QUICK[name], 0.85, 4000, greedy_episodes=20)


@pytest.mark.learning
@either
def test_the_defaults_learn_pendulum_in_any_units(name):
    config = {"env": "Pendulum-v1", "framework": "numpy"}
    testing.check_units(name, config, -250, 20_000, greedy_episodes=10)


@pytest.mark.ray
@pytest.mark.slow
def test_both_learn_from_remote_workers():
    for name, quick in QUICK.items():
        config = MATCH | quick | {"num_workers": 2}
        testing.check_learning(name, config, 0.85, 4000, greedy_episodes=20)
    rlcore.shutdown()


@either
def test_n_step_sums_the_rewards_and_bootstraps_from_further_on(name):
    config = SMALL | {"n_step": 3, "gamma": 0.5, "reward_filter": "NoFilter"}
    with rlcore.build(name, config) as trainer:
        (fragment,) = trainer.workers.sample()
    rewards = fragment["rewards"][:, 0]
    assert fragment["valid"][:3].all() and fragment["n_steps"][0, 0] == 3
    assert fragment["returns"][0, 0] == pytest.approx(rewards[:3] @ [1, 0.5, 0.25])
    assert fragment["discounts"][0, 0] == 0.125


def test_sacs_actor_moves_once_in_policy_delay_updates():
    config = SMALL | {"policy_delay": 2}
    (batch,) = testing.first_batches("SAC", config)
    with rlcore_sac.SACTrainer(config) as trainer:
        learn = trainer.get_policy().learn_on_batch
        assert ["actor_loss" in learn(batch).metrics for _ in range(3)] == [True, False, True]


def test_td3s_actor_and_targets_move_once_in_policy_delay_updates():
    config = SMALL | {"policy_delay": 3}
    (batch,) = testing.first_batches("TD3", config)
    moved = []
    with rlcore_sac.TD3Trainer(config) as trainer:
        policy = trainer.get_policy()
        for _ in range(5):
            before = policy.get_weights() | policy.get_state()[1]
            policy.learn_on_batch(batch)
            after = policy.get_weights() | policy.get_state()[1]
            changed = [key for key, x in before.items() if (x != after[key]).any()]
            moved.append({key.split("/")[0] for key in changed} - {"rule"})
    assert moved == [{"q1", "q2", "policy", "target"}, {"q1", "q2"}, {"q1", "q2"}, *moved[:2]]


@pytest.mark.parametrize("quiet", ["target_noise", "target_noise_clip"])
def test_td3s_target_is_smoothed_unless_either_noise_setting_is_zero(quiet):
    (batch,) = testing.first_batches("TD3", SMALL)

    def losses(config):
        with rlcore.build("TD3", config) as trainer:
            policy = trainer.get_policy()
            return {policy.compute_gradients(batch)[1].metrics["critic_loss"] for _ in range(2)}

    assert len(losses(SMALL)) == 2
    assert len(losses(SMALL | {quiet: 0})) == 1


@pytest.mark.parametrize(
    ("actions", "n_step"),
    [(ACTIONS, 1), (ACTIONS, 3), (spaces.Discrete(2), 1)],
    ids=["box", "n_step", "discrete"],
)
@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_a_time_limit_is_bootstrapped_and_a_real_end_is_not(truncates, value, actions, n_step):
    env = {
        "env": testing.ConstantEnv,
        "env_config": {"truncates": truncates, "action_space": actions},
        "n_step": n_step,
    }
    cold = {"initial_alpha": 1e-6, "alpha_lr": 0, "tau": 0.5, "gamma": 0.9}
    with rlcore_sac.SACTrainer(SMALL | env | cold) as trainer:
        results = [trainer.train() for _ in range(5)]
    assert learned(results[-1])["mean_q"] == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize(("given", "expected"), [(None, -2), (0.5, 0.5)])
@pytest.mark.slow
def test_the_temperature_steers_the_entropy_to_its_target(given, expected):
    config = {"env": testing.MatchEnv, "target_entropy": given, "initial_alpha": 0.1}
    with rlcore_sac.SACTrainer(SMALL | config | {"alpha_lr": 0.01}) as trainer:
        entropies = [learned(trainer.train())["entropy"] for _ in range(16)]
    assert np.mean(entropies[-3:]) == pytest.approx(expected, abs=0.3)


def test_the_squashed_density_adds_up_to_one_and_stays_finite_at_the_edges():
    policy = SquashedGaussian(numpy_ops, np.float32([0.4]), np.float32([-0.5]))
    grid = np.linspace(-1, 1, 2001, dtype=np.float32)
    assert np.trapezoid(np.exp(policy.log_prob(grid[:, None])), grid) == pytest.approx(1, 1e-3)
    actions, log_probs = policy.draw(np.float32([[-1], [2], [100]]))
    np.testing.assert_allclose(policy.log_prob(actions[:2]), log_probs[:2], atol=1e-4)
    assert np.isfinite(log_probs).all()


@either
def test_each_framework_computes_what_numpy_does(name, framework):
    testing.check_backend_parity(name, SMALL | {"lr": 3e-4}, ["numpy", framework])


@either
def test_several_devices_give_the_gradients_of_one(name, backend):
    testing.check_shard_equivalence(name, SMALL | {"framework": backend}, [3])


@pytest.mark.gpu(2)
@either
def test_two_real_gpus_give_the_gradients_of_one(name, framework):
    testing.check_shard_equivalence(name, SMALL | {"framework": framework}, [2], fake_gpus=False)


@either
def test_a_restored_trainer_makes_the_same_next_update(name, tmp_path):
    config = SMALL | {"prioritized_replay": True}
    (batch,) = testing.first_batches(name, config)
    with rlcore.build(name, config) as trainer:
        trainer.train()
        testing.check_single_actions(trainer)
        with rlcore.restore(trainer.save(tmp_path), {"env": testing.RandomEnv}) as restored:
            policies = trainer.get_policy(), restored.get_policy()
            for policy in policies:
                policy.learn_on_batch(batch)
            np.testing.assert_equal(*(policy.get_weights() for policy in policies))


@either
def test_its_squashed_actions_export(name, tmp_path):
    pytest.importorskip("rlcore_deploy")
    onnxruntime = pytest.importorskip("onnxruntime")
    with rlcore.build(name, SMALL) as trainer:
        trainer.train()
        path, policy = trainer.save(tmp_path / "saved"), trainer.get_policy()
    file = tmp_path / "policy.onnx"
    subprocess.run([sys.executable, "-m", "rlcore", "export", path, "--out", file], check=True)
    obs = np.random.default_rng(0).standard_normal((100, 3), np.float32)
    (actions,) = onnxruntime.InferenceSession(file).run(None, {"obs": obs})
    np.testing.assert_allclose(actions, policy.compute_actions(obs, explore=False), atol=1e-4)


@pytest.mark.parametrize("actions", [spaces.MultiBinary(2), spaces.Box(0, np.inf, (1,))], ids=str)
@either
def test_actions_that_cannot_be_squashed_are_refused(name, actions):
    with pytest.raises(rlcore.ConfigError, match=f"{name} needs Box actions with finite bounds"):
        rlcore.build(name, SMALL | {"env_config": {"action_space": actions}})


@either
def test_an_action_value_with_equal_bounds_is_held_there(name):
    actions = spaces.Box(np.float32([-1, 3]), np.float32([1, 3]))
    with rlcore.build(name, SMALL | {"env_config": {"action_space": actions}}) as trainer:
        assert np.isfinite(list(learned(trainer.train()).values())).all()
        assert trainer.compute_single_action(np.zeros(3))[1] == 3


def test_td3_pulls_an_actor_back_from_where_tanh_is_flat():
    (batch,) = testing.first_batches("TD3", SMALL)
    with rlcore.build("TD3", SMALL) as trainer:
        policy = trainer.get_policy()
        policy.set_weights(policy.get_weights() | {"policy/head/policy/b": np.float32([20, -20])})
        gradients, _ = policy.compute_gradients(batch)
    np.testing.assert_allclose(gradients["actor/policy/head/policy/b"], [0.35, -0.35], atol=0.01)


def test_it_imports_only_public_names_and_no_framework():
    public = {"rlcore": rlcore.__all__, "rlcore.api": rlcore.api.__all__}
    allowed = {"numpy", "pydantic", "rlcore_sac", *sys.stdlib_module_names}
    for file in Path(rlcore_sac.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in public:
                assert {alias.name for alias in node.names} <= set(public[node.module])
            elif isinstance(node, ast.ImportFrom):
                assert node.module.split(".")[0] in allowed
            elif isinstance(node, ast.Import):
                assert {alias.name for alias in node.names} <= allowed
