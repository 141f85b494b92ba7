"""An environment that is shared, keeps statistics, exits or fails is noticed."""

import sys

import gymnasium
import pytest

import rlcore
from rlcore.testing import ConstantEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


def run(folder, iterations, **config):
    stop = {"training_iteration": iterations}
    config = SMALL | {"env": ConstantEnv} | config
    return rlcore.run("IMPALA", config, stop, out=folder, resume=True)


def test_one_simulator_behind_many_environments_is_refused():
    only = ConstantEnv()
    for make in (lambda: only, lambda: gymnasium.wrappers.TimeLimit(only, 5)):
        with pytest.raises(
            rlcore.ConfigError, match="one object 2 times.*num_envs_per_worker to 1"
        ):
            rlcore.build("IMPALA", SMALL, make)


@pytest.mark.parametrize(
    ("wrapper", "setting"),
    [("NormalizeObservation", "observation_filter"), ("NormalizeReward", "reward_filter")],
)
@pytest.mark.parametrize("module", ["gymnasium.wrappers", "gymnasium.wrappers.vector"])
def test_a_wrapper_that_keeps_statistics_is_warned_of(module, wrapper, setting):
    with pytest.warns(UserWarning, match=f"{wrapper} around CartPole-v1 keeps.*{setting}"):
        rlcore.build("IMPALA", SMALL | {"wrappers": f"{module}:{wrapper}"}, "CartPole-v1").stop()


def test_an_environment_that_exits_is_an_error(tmp_path):
    class Leaving(ConstantEnv):
        def step(self, action):
            sys.exit(0)

    with pytest.raises(rlcore.EnvError, match=r"Leaving on worker 0 called sys.exit\(0\)"):
        run(tmp_path, 1, env=Leaving)


def test_a_failing_close_does_not_hide_the_first_error(tmp_path):
    class Broken(ConstantEnv):
        def step(self, action):
            raise ZeroDivisionError

        def close(self):
            raise KeyError("gone")

    with pytest.raises(ZeroDivisionError, match="Closing then failed too: KeyError"):
        run(tmp_path, 1, env=Broken)


def test_atari_is_evaluated_on_whole_games_and_takes_a_limit_in_steps():
    def length(**options):
        config = SMALL | {"framework": "torch", "model": {"dim": 8}, "env_config": options}
        with rlcore.build("IMPALA", config, "ALE/Breakout-v5") as trainer:
            return trainer.evaluate(2, explore=True)["episode_len_mean"]

    assert length(episodic_life=True) == length() > 100
    assert length(max_episode_steps=50) == pytest.approx(50, abs=10)
