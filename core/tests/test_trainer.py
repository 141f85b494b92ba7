import os
import random
import time

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import trainer_class
from rlcore.testing import REFERENCE, ConstantEnv, MatchEnv, RandomEnv

CONFIG = {"env": RandomEnv, "seed": 0, "framework": "numpy"}


def outcome(config, between=lambda trainer: None):
    with rlcore.build(REFERENCE, CONFIG | config) as trainer:
        for _ in range(3):
            result = trainer.train()
            between(trainer)
        kept = {
            key: x for key, x in result.items() if "time_" not in key and "evaluations" not in key
        }
        return trainer.get_policy().get_weights(), kept | {"timers": None, "evaluation": None}


def test_one_seed_gives_identical_weights_and_results(backend):
    first, again, other = (outcome({"framework": backend, "seed": seed}) for seed in (1, 1, 2))
    np.testing.assert_equal(again, first)
    assert other[1] != first[1]


def test_evaluation_and_single_actions_change_nothing_in_training():
    def meddle(trainer):
        trainer.evaluate(3, explore=True)
        trainer.compute_single_action([9, 9, 9])

    filtered = {"observation_filter": "MeanStdFilter"}
    np.testing.assert_equal(
        outcome(filtered | {"evaluation_interval": 1}, meddle), outcome(filtered)
    )


def test_observation_statistics_match_the_observations():
    shifted = {"observation_space": spaces.Box(10, 16, (3,))}
    weights, result = outcome({"observation_filter": "MeanStdFilter", "env_config": shifted})
    assert weights["filter/obs/samples"] == result["timesteps_total"]
    np.testing.assert_allclose(weights["filter/obs/mean"], 13, atol=0.2)
    np.testing.assert_allclose(weights["filter/obs/var"], 3, atol=0.3)


def test_broadcast_interval_makes_the_actor_lag():
    assert outcome({})[1]["info"]["policy_lag"]["max"] == 0
    assert outcome({"broadcast_interval": 3})[1]["info"]["policy_lag"]["max"] == 2


def test_num_sgd_iter_reuses_each_batch():
    info = outcome({"num_sgd_iter": 3})[1]["info"]
    assert info["num_steps_trained"] == 3 * info["num_steps_sampled"]


def test_an_iteration_lasts_for_both_its_steps_and_its_time():
    with rlcore.build(REFERENCE, CONFIG | {"min_iter_time_s": 0.3}) as trainer:
        result = trainer.train()
    assert result["time_this_iter_s"] >= 0.3
    assert result["timesteps_this_iter"] >= 500
    assert set(result["timers"]) == {"env", "act", "wait", "learn", "sync"}


def test_weights_that_are_set_reach_the_worker():
    with rlcore.build(REFERENCE, CONFIG | {"lr": 0}, MatchEnv) as trainer:
        policy = trainer.get_policy()
        policy.set_weights(policy.get_weights() | {"policy/head/policy/b": np.array([-50, 50])})
        trainer.train()
        assert trainer.workers.sample()[0]["actions"].all()
        ids = trainer.workers.foreach_worker(lambda w: w.foreach_trainable_policy(lambda p, i: i))
    assert ids == [["default_policy"]]


def test_a_stop_on_the_return_waits_for_a_full_window():
    config = CONFIG | {"metrics_num_episodes_for_smoothing": 1500}
    results = rlcore.run(REFERENCE, config, {"episode_reward_mean": 1}, env=ConstantEnv)
    assert results[-2]["episodes_total"] < 1500 <= results[-1]["episodes_total"]


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("timestep_total", "timesteps_total"),
        ("info/num_step_trained", "info/num_steps_trained"),
        ("evaluation/episode_reward_mean", "evaluation_interval"),
    ],
)
def test_a_stop_on_a_key_that_no_result_has_is_an_error(key, hint):
    with pytest.raises(rlcore.ConfigError, match=hint):
        rlcore.run(REFERENCE, CONFIG, {key: 1})


def test_exit_stops_a_trainer_without_arguments():
    trainer = rlcore.build(REFERENCE, CONFIG)
    trainer.__exit__()
    with pytest.raises(rlcore.RunError, match="stopped"):
        trainer.train()


def test_a_stopped_trainer_says_so():
    trainer = rlcore.build(REFERENCE, CONFIG)
    trainer.stop()
    trainer.stop()
    with pytest.raises(rlcore.RunError, match="stopped"):
        trainer.train()
    with pytest.raises(rlcore.RunError, match="stopped"):
        trainer.workers.sample()


def evaluated_in_a_child(step, **config):
    """Training's environment is sound. Evaluation's, in a child process, calls `step` each step."""
    driver = os.getpid()

    class Simulator(RandomEnv):
        def reward(self, action):
            if os.getpid() != driver:
                step()
            return 1.0

    alone = {"env": Simulator, "env_config": {"max_length": 1}, "num_envs_per_worker": 1}
    return rlcore.build(REFERENCE, CONFIG | alone | {"sample_timeout_s": 2} | config)


def test_an_evaluation_that_hangs_once_is_repeated_and_a_slow_one_is_no_hang(tmp_path, caplog):
    def step():
        first = not (tmp_path / "marker").exists()
        (tmp_path / "marker").touch()
        time.sleep(600 if first else 0.4)

    with evaluated_in_a_child(step) as trainer:
        assert trainer.evaluate(8)["episodes"] == 8
    assert caplog.text.count("hung") == 1


def test_an_evaluation_that_always_hangs_is_an_error_and_training_goes_on():
    with evaluated_in_a_child(lambda: time.sleep(600), max_worker_restarts=0) as trainer:
        with pytest.raises(rlcore.WorkerError, match="hung.*sample_timeout_s"):
            trainer.evaluate(1)
        assert trainer.train()["episode_reward_mean"] == 1


def test_the_resource_request_has_a_bundle_for_every_actor():
    trainer = trainer_class(REFERENCE)
    config = {
        "num_workers": 2,
        "num_cpus_per_worker": 3,
        "num_aggregation_workers": 1,
        "num_gpus": 1,
    }
    assert trainer.default_resource_request(config).bundles == [
        {"CPU": 1, "GPU": 1},
        {"CPU": 1},
        {"CPU": 3},
        {"CPU": 3},
    ]


def test_a_seed_covers_environments_that_use_the_global_generator_and_leaves_it_alone():
    class Careless(RandomEnv):
        def reward(self, action):
            return random.random()

    state = random.getstate()
    first = outcome({"env": Careless})
    assert random.getstate() == state
    random.random()
    np.testing.assert_equal(outcome({"env": Careless}, lambda trainer: trainer.evaluate(2)), first)


def test_a_stop_that_can_never_come_is_refused():
    with pytest.raises(rlcore.ConfigError, match="plays no episodes"):
        rlcore.run(REFERENCE, CONFIG | {"fake_sampler": True}, {"episode_reward_mean": 1})


def test_a_stopped_trainer_saves_its_weights_though_its_optimizer_cannot(tmp_path, caplog):
    with rlcore.build(REFERENCE, {"framework": "numpy"}, RandomEnv) as trainer:
        trainer.optimizer.get_state = lambda: {}["closed"]
        with pytest.raises(KeyError):
            trainer.save(tmp_path / "running")
    saved = rlcore.load_policy(trainer.save(tmp_path / "stopped"), algorithm=REFERENCE)
    assert saved.get_weights().keys() == trainer.get_policy().get_weights().keys()
    assert "Saving without" in caplog.text
