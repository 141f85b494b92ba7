"""PPO's defaults for games with a short time limit."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import rlcore
from rlcore.api import Head, Network, read_preset
from rlcore.tools import Plan, Trial

ppo = pytest.importorskip("rlcore_ppo")

QUICK = {"framework": "numpy", "seed": 0, "train_batch_size": 64, "sgd_minibatch_size": 64}
QUICK |= {"num_sgd_iter": 1, "timesteps_per_iteration": 1}


class Walk(ParallelEnv):
    metadata = {"name": "walk"}

    def __init__(self, max_cycles=20, agents=2, size=3):
        self.max_cycles, self.size = max_cycles, size
        self.possible_agents = [f"walker_{i}" for i in range(agents)]

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.size,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        raise AssertionError("Nobody asked for it.")

    def _all(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:], 0
        return self._all(np.zeros(self.size, "f")), self._all({})

    def step(self, actions):
        self.time += 1
        is_over = self.time == (self.max_cycles or 20)
        self.agents = [] if is_over else self.agents
        seen, pay = np.full(self.size, self.time, "f"), sum(actions.values())
        return tuple(map(self._all, (seen, pay, False, is_over, {})))


def used(algorithm="PPO", **config):
    with rlcore.build(algorithm, QUICK | config, Walk) as trainer:
        trainer.train()
        size = next(iter(trainer.policies.values())).spaces.central_size
        assert bool(size) == bool(trainer.config["multiagent"]["central_critic"])
        return trainer.config["gamma"], size


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, (0.95, 8)),
        ({"env_config": {"max_cycles": 50, "agents": 3}}, (0.98, 12)),
        ({"gamma": 0.995}, (0.995, 8)),
        ({"multiagent": {"central_critic": False}}, (0.95, 0)),
        ({"model": {"use_lstm": True, "max_seq_len": 4}}, (0.95, 0)),
        ({"model": {"vf_share_layers": True}}, (0.95, 0)),
        ({"env_config": {"size": 300}}, (0.95, 0)),
        (
            {
                "multiagent": {
                    "policy_mapping_fn": {"walker_0": "a", "walker_1": "b"},
                    "policies": {"a": None, "b": "random"},
                }
            },
            (0.95, 0),
        ),
        ({"env_config": {"max_cycles": None}}, (0.995, 0)),
        ({"env_config": {"max_cycles": 500}}, (0.995, 0)),
        ({"env_config": {"agents": 1}}, (0.995, 0)),
        ({"multiagent": {"self_play": True}}, (0.995, 0)),
    ],
)
def test_a_short_game_changes_what_was_not_given_and_what_fits(config, expected):
    assert used(**config) == expected


@pytest.mark.parametrize("lr", [1e-4, ppo.PPO.default_config()["lr"]])
def test_a_sweep_over_the_rate_changes_nothing_else_at_its_default(lr):
    with rlcore.build("PPO", QUICK | {"lr": lr}, Walk) as trainer:
        assert (trainer.config["lr"], trainer.config["lr_halved_at"]) == (lr, None)


def test_a_variant_with_another_critic_gets_no_central_one():
    def networks(settings, spaces):
        heads = ppo.PPO.networks(settings, spaces)["policy"].heads
        return {"policy": Network({**heads, "spare": Head(critic=True)})}

    assert used(ppo.PPO.with_updates(networks=networks)) == (0.95, 0)


def test_the_preset_is_left_as_it_is():
    preset = read_preset("PPO", "team").config | {"framework": "numpy"}
    with rlcore.build("PPO", preset, Walk) as trainer:
        found = [trainer.config[key] for key in ("gamma", "lambda", "lr_halved_at")]
    assert found == [0.9, 0.95, None]


@pytest.mark.ray
def test_a_remote_worker_shows_the_critic_the_same():
    assert used(num_workers=1) == (0.95, 8)
    rlcore.shutdown()


def test_a_run_records_them_resumes_and_plays_with_more_agents(tmp_path):
    rlcore.run("PPO", QUICK, {"training_iteration": 1}, env=Walk, out=tmp_path)
    recorded = json.loads((tmp_path / "settings.json").read_text())["config"]
    assert recorded["multiagent"]["central_critic"] == "observations"
    with rlcore.restore(tmp_path, config={"env": Walk}) as trainer:
        assert trainer.train()["training_iteration"] == 2
        assert trainer.evaluate(2)["episode_len_mean"] == 20
    assert used(initial_weights=tmp_path, env_config={"agents": 3}) == (0.95, 12)


@pytest.mark.parametrize(("teams", "size"), [({}, 8), ({"central_critic": False}, 0)])
def test_a_saved_policy_brings_its_critic(teams, size, tmp_path):
    with rlcore.build("PPO", QUICK | {"multiagent": teams}, Walk) as trainer:
        trainer.train()
        path, weights = trainer.save(tmp_path), trainer.get_policy().get_weights()
    assert used(initial_weights=path)[1] == size
    with rlcore.build("PPO", QUICK, Walk) as trainer:
        trainer.restore(path)
        np.testing.assert_equal(trainer.get_policy().get_weights(), weights)
        assert trainer.train()["training_iteration"] == 2


def test_a_schedulers_trial_goes_on_with_them(tmp_path):
    plan = Plan("PPO", [QUICK | {"env": Walk}], {"training_iteration": 9})
    with (first := Trial(plan, None, "key", "name")).trainer as trainer:
        trainer.train()
        first.save(tmp_path)
    with Trial(plan, tmp_path, "key", "name").trainer as second:
        assert second.config == trainer.config
        assert second.train()["training_iteration"] == 2
