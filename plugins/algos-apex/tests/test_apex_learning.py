"""The bars that DQN and APEX must reach. Run with -s to see each seed's steps."""

import json
import math
import subprocess
import sys

import pytest

import rlcore
from rlcore.api import read_preset
from rlcore.testing import check_learning, check_units, killing
from rlcore_apex import APEX, ApexTrainer

SMALL = read_preset(APEX, "small").config | {"env": "CartPole-v0"}

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")


def assert_four_of_five(steps, limit, label):
    print(f"\n{label}: {steps}")
    assert sum(count <= limit for count in steps) >= 4, steps


@pytest.mark.parametrize(
    ("name", "config"), [("DQN", {}), ("APEX", SMALL | {"num_workers": 0})], ids=["DQN", "APEX"]
)
def test_it_learns_in_any_units(name, config):
    config = config | {"env": "CartPole-v1", "framework": "numpy"}
    check_units(name, config, 150, 60_000, greedy_episodes=5)


def steps_to_greedy_return(env, seed, bar, limit):
    with rlcore.build("DQN", {"seed": seed}, env) as trainer:
        while (steps := trainer.train()["timesteps_total"]) <= limit:
            if trainer.evaluate(20)["episode_reward_mean"] >= bar:
                return steps
    return math.inf


@pytest.mark.learning
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("env", "bar", "limit"),
    [
        ("MountainCar-v0", -120, 200_000),
        ("CartPole-v1", 475, 100_000),
        ("Acrobot-v1", -100, 100_000),
    ],
)
def test_dqn_reaches_the_bar_with_its_defaults(env, bar, limit):
    steps = [steps_to_greedy_return(env, seed, bar, limit) for seed in range(5)]
    assert_four_of_five(steps, limit, f"DQN on {env}")


@pytest.mark.learning
@pytest.mark.ray
@pytest.mark.timeout(3600)
def test_the_small_preset_learns_cartpole_from_the_command_line(framework, tmp_path):
    steps = []
    for seed in range(5):
        command = "train APEX --env CartPole-v0 --preset small --stop episode_reward_mean=150"
        command += f" --stop timesteps_total=250000 --framework {framework} --seed {seed} --json"
        arguments = [*command.split(), "--out", str(tmp_path / str(seed))]
        run = subprocess.run([sys.executable, "-m", "rlcore", *arguments], capture_output=True)
        assert run.returncode == 0, run.stderr.decode()
        last = json.loads(run.stdout.splitlines()[-1])
        steps.append(last["timesteps_total"] if last["episode_reward_mean"] >= 150 else math.inf)
    assert_four_of_five(steps, 250_000, f"APEX on {framework}")


@pytest.mark.learning
def test_apex_learns_in_one_process(backend):
    result = check_learning(APEX, SMALL | {"num_workers": 0, "framework": backend}, 150, 250_000)
    print(f"\nAPEX in one process on {backend}: {result['timesteps_total']}")


@pytest.mark.learning
@pytest.mark.ray
def test_apex_learns_on_two_fake_gpus(framework):
    config = SMALL | {"num_gpus": 2, "_fake_gpus": True, "framework": framework}
    result = check_learning(APEX, config, 150, 250_000)
    print(f"\nAPEX on two fake GPUs on {framework}: {result['timesteps_total']}")


@pytest.mark.gpu(2)
@pytest.mark.ray
def test_apex_learns_on_two_real_gpus(framework):
    check_learning(APEX, SMALL | {"num_gpus": 2, "framework": framework}, 150, 250_000)


def killing_every(steps, trainer, role):
    """Kill by steps, a few seconds' worth.

    By the clock, a slow machine's workers would not live long enough to finish a good episode.
    """
    optimizer, policy, due = trainer.optimizer, trainer.get_policy(), steps
    spare, kills = optimizer.step, killing(trainer, role, every_s=0)
    kill = optimizer.step

    def step():
        nonlocal due
        before = kills()
        may_end = (kill if policy.timestep >= due else spare)()
        if kills() > before:
            due = policy.timestep + steps
        return may_end

    optimizer.step = step
    return kills


@pytest.mark.faults
@pytest.mark.ray
@pytest.mark.parametrize("role", ["worker", "replay shard"])
def test_apex_learns_while_its_actors_are_killed(role):
    with ApexTrainer(SMALL | {"seed": 0}) as trainer:
        kills = killing_every(10_000, trainer, role)
        while (result := trainer.train())["timesteps_total"] <= 250_000:
            reached = result["episodes_in_window"] == 100 and result["episode_reward_mean"] >= 150
            if reached and result["num_worker_restarts"] >= 3:
                break
        else:
            pytest.fail(f"The return is {result['episode_reward_mean']} after {kills()} kills.")
    print(f"\nAPEX with {kills()} kills of a {role}: {result['timesteps_total']}")
