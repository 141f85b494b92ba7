"""An algorithm's own `policy` and `worker_set`."""

import pickle

import numpy as np
import pytest

import rlcore
from rlcore import api, testing
from rlcore._plugins import host

CONFIG = {"env": "CartPole-v1", "framework": "numpy", "seed": 0, "timesteps_per_iteration": 1}


class AlwaysLeft(api.Policy):
    batches = 0

    def act(self, columns, state, explore, extras):
        choice = super().act(columns, state, explore, extras)
        return choice._replace(actions=np.zeros_like(choice.actions), logp=0 * choice.logp)

    def learn_on_batch(self, batch):
        self.batches += 1
        return super().learn_on_batch(batch)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_its_policy_samples_learns_evaluates_and_is_loaded(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_registered", dict(host._registered))
    host.register("policy_type", "left", AlwaysLeft)
    algorithm = testing.REFERENCE.with_updates(name="LEFT", policy="left")
    with rlcore.build(algorithm, CONFIG | {"num_workers": workers}) as trainer:
        (fragment,) = trainer.workers.sample()
        assert not fragment["actions"].any()
        assert not fragment["action_logp"].any()
        assert trainer.train()["info"]["num_updates"] == trainer.get_policy().batches > 0
        assert trainer.evaluate(5)["episode_reward_max"] < 12
        trainer.save(tmp_path)
    policy = pickle.loads(pickle.dumps(rlcore.load_policy(tmp_path, algorithm=algorithm)))
    assert not policy.compute_actions(np.zeros((50, 4)), explore=True).any()


def test_a_round_of_updates_goes_through_its_policy_one_by_one(backend):
    algorithm = testing.REFERENCE.with_updates(policy=AlwaysLeft)
    with rlcore.build(algorithm, CONFIG | {"framework": backend}) as trainer:
        trainer.get_policy().learn_on_batches(trainer.workers.sample() * 3)
        assert trainer.get_policy().batches == 3


def test_the_trainer_uses_its_worker_set_and_closes_it():
    class Counting(api.RolloutWorkerSet):
        is_closed = False

        def close(self):
            self.is_closed = True

    with rlcore.build(testing.REFERENCE.with_updates(worker_set=Counting), CONFIG) as trainer:
        trainer.train()
        assert not trainer.workers.is_closed
    assert trainer.workers.is_closed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policy": dict}, "policy must be an api.Policy"),
        ({"policy": "nope"}, "Unknown policy_type 'nope'"),
        ({"worker_set": dict}, "must derive from api.RolloutWorkerSet"),
        ({"worker_set": "nope"}, "Unknown worker_set 'nope'. Installed: RolloutWorkerSet"),
    ],
)
def test_a_wrong_one_is_refused(change, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(testing.REFERENCE.with_updates(**change), CONFIG)
