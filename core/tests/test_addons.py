"""Add-ons, on an algorithm without replay."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from pydantic import Field

import rlcore
from rlcore import api
from rlcore._plugins import host
from rlcore.testing import REFERENCE

rlcore.register_algorithm(REFERENCE)


class Costly(gymnasium.Env):
    """Episodes of `length` steps. Each shows its number, pays 1 and costs its number."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, info=lambda t: {"cost": t, "pose": {"xy": [t, -t]}}):
        self.length, self.info = length, info

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1), {}

    def step(self, action):
        self.t += 1
        return np.array([self.t], float), 1.0, self.t == self.length, False, self.info(self.t)


class Spending(rlcore.Callbacks):
    def on_episode_step(self, episode, info):
        episode.custom_metrics["cost"] = episode.custom_metrics.get("cost", 0) + info["cost"]


class Toll(api.AddOn):
    """The price of a cost rises by `toll` in every iteration."""

    class Options(api.Section):
        toll: float = Field(0.0, ge=0, description="What the price rises by.")

    info_columns, result_keys, shared, charged = ["cost"], ("toll",), 0.0, 0.0

    @classmethod
    def callbacks(cls, settings):
        return Spending()

    @classmethod
    def waits(cls, settings, key, result):
        return "the price is low" if result["toll"]["price"] < 3 else None

    def on_fragment(self, fragment):
        self.notes = self.shared
        return fragment | {"rewards": fragment["rewards"] - self.shared * fragment["info/cost"]}

    def count(self, notes, episodes):
        self.charged = notes

    def report(self, result):
        self.shared += self.settings.toll
        result["toll"] = {"price": self.shared, "charged": self.charged}

    def score(self, result, score):
        return -abs(result["toll"]["price"] - 2)

    def get_state(self):
        return self.shared

    def set_state(self, state):
        self.shared = state


CONFIG = {"env": Costly, "framework": "numpy", "seed": 0, "num_envs_per_worker": 2}
CONFIG |= {"rollout_fragment_length": 8, "train_batch_size": 16, "timesteps_per_iteration": 24}
CONFIG |= {"metrics_num_episodes_for_smoothing": 2}
TOLLED = CONFIG | {"toll": 1.0}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(host, "_registered", dict(host._registered))
    rlcore.register_addon("toll", Toll)


def uninstall():
    del host._registered["addon", "toll"]


def always(**members):
    """Register an add-on that has no settings, and is on."""
    members["is_wanted"] = classmethod(lambda cls, settings: True)
    rlcore.register_addon("probe", type("Probe", (api.AddOn,), members))


def test_its_setting_is_checked_like_any_other_and_off_it_does_nothing():
    with pytest.raises(rlcore.ConfigError, match="toll cannot be -1"):
        rlcore.build(REFERENCE, CONFIG | {"toll": -1})
    with pytest.raises(rlcore.ConfigError, match="Did you mean 'toll'"):
        rlcore.build(REFERENCE, CONFIG | {"tol": 1})
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        assert "toll" not in trainer.train()
        assert "info/cost" not in trainer.workers.sample()[0]


def vector(mode):
    return lambda: SyncVectorEnv([Costly, lambda: Costly(2)], autoreset_mode=mode)


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("env", [Costly, *map(vector, ["NextStep", "SameStep", "Disabled"])])
def test_each_step_has_its_own_info_as_columns(env, length):
    always(info_columns=["cost", "pose/xy"])
    with rlcore.build(
        REFERENCE, CONFIG | {"env": env, "rollout_fragment_length": length}
    ) as trainer:
        for _ in range(5):
            (fragment,) = trainer.workers.sample()
            reached = fragment["obs"][1:] * fragment["valid"][..., None]
            np.testing.assert_array_equal(fragment["info/cost"], reached[..., 0])
            np.testing.assert_array_equal(fragment["info/pose/xy"], reached * [1, -1])


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"costs": 1}, "reads 'cost', which a step's info lacks. Did you mean 'costs'"),
        ({"cost": "high"}, "'cost' must be finite numbers, not 'high'"),
        ({"cost": np.nan}, "'cost' must be finite numbers"),
    ],
)
def test_an_entry_that_is_missing_or_no_number_is_named(info, message):
    always(info_columns=["cost"])
    config = CONFIG | {"env_config": {"info": lambda t: info}}
    with rlcore.build(REFERENCE, config) as trainer, pytest.raises(rlcore.EnvError, match=message):
        trainer.train()


def test_its_columns_outlive_postprocess_and_its_batch_is_what_is_learned_from():
    seen = []

    def on_batch(self, batch):
        seen.append(batch)
        return batch | {"valid": np.zeros_like(batch["valid"])}

    always(on_fragment=lambda self, x: x | {"double": 2 * x["rewards"]}, on_batch=on_batch)
    known = "obs", "actions", "rewards", "terminated", "valid"
    forgetful = REFERENCE.with_updates(postprocess=lambda x, _: {key: x[key] for key in known})
    with rlcore.build(forgetful, CONFIG) as trainer:
        assert trainer.train()["info"]["num_updates"] == 0
    np.testing.assert_array_equal(seen[0]["double"], 2 * seen[0]["valid"])


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_what_it_shares_reaches_the_workers_and_survives_a_resume(workers, tmp_path):
    config = TOLLED | {"num_workers": workers, "max_requests_in_flight_per_worker": 1}
    with rlcore.build(REFERENCE, config | {"timesteps_per_iteration": 60}) as trainer:
        assert [trainer.train()["toll"]["charged"] for _ in range(3)] == [0, 1, 2]
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, {"env": Costly, "num_workers": 0}) as trainer:
        (fragment,) = trainer.workers.sample()
        assert set(fragment["rewards"][fragment["valid"]]) == {1 - 3, 1 - 6, 1 - 9}
        assert trainer.train()["episode_reward_mean"] == 3


@pytest.mark.parametrize("envs", [2, 1], ids=["here", "in a child"])
def test_its_callbacks_measure_training_and_evaluation(envs):
    with rlcore.build(REFERENCE, TOLLED | {"num_envs_per_worker": envs}) as trainer:
        assert trainer.train()["custom_metrics"]["cost_mean"] == 6
        assert trainer.evaluate(2)["custom_metrics"]["cost_mean"] == 6
        assert not pickle.loads(pickle.dumps(trainer.get_policy())).addons


def test_it_holds_a_stop_back_and_picks_the_best_checkpoint(tmp_path, caplog):
    config = TOLLED | {"checkpoint_freq": 1}
    results = rlcore.run(REFERENCE, config, {"toll/price": 1}, out=tmp_path)
    assert len(results) == 3
    assert caplog.text.count("toll/price is reached, but the price is low") == 1
    assert rlcore.load_policy(tmp_path / "best").timestep == results[1]["timesteps_total"]


def saved(config, folder):
    with rlcore.build(REFERENCE, config) as trainer:
        trainer.train()
        return trainer.save(folder)


def test_a_run_that_did_not_use_it_needs_no_plugin(tmp_path):
    saved(CONFIG, tmp_path)
    assert "toll" not in json.loads((tmp_path / "checkpoint.json").read_text())["config"]
    uninstall()
    with rlcore.restore(tmp_path, {"env": Costly}) as trainer:
        assert trainer.train()["training_iteration"] == 2


def test_a_run_that_used_it_says_so_and_its_policy_still_opens(tmp_path):
    saved(TOLLED, tmp_path)
    uninstall()
    with pytest.raises(rlcore.CheckpointError, match="trained with the add-on 'toll'"):
        rlcore.restore(tmp_path, {"env": Costly})
    assert rlcore.load_policy(tmp_path).compute_single_action([0]) in (0, 1)
    rlcore.build(REFERENCE, CONFIG | {"initial_weights": tmp_path}).stop()


def test_one_that_is_on_by_default_joins_a_stored_run_only_if_asked(tmp_path):
    uninstall()
    saved(CONFIG, tmp_path)
    eager = type("Eager", (Toll,), {"is_wanted": classmethod(lambda cls, settings: True)})
    rlcore.register_addon("toll", eager)
    for given, is_on in [({}, False), ({"toll": 0.0}, True)]:
        with rlcore.restore(tmp_path, {"env": Costly} | given) as trainer:
            assert ("toll" in trainer.train()) == is_on


def test_a_setting_that_would_do_nothing_is_refused():
    no = classmethod(lambda cls, _: False)
    rlcore.register_addon("toll", type("Unsuited", (Toll,), {"suits": no}))
    with pytest.raises(rlcore.ConfigError, match="Unknown setting 'toll'"):
        rlcore.build(REFERENCE, TOLLED)
    rlcore.register_addon("toll", type("Idle", (Toll,), {"applies": no}))
    with pytest.raises(rlcore.ConfigError, match="'toll' does not apply to this task. Remove toll"):
        rlcore.build(REFERENCE, TOLLED)
    rlcore.register_addon("toll", type("Filling", (Toll,), {"prefill": lambda self: []}))
    with pytest.raises(rlcore.ConfigError, match="'toll' needs SyncReplayOptimizer"):
        rlcore.build(REFERENCE, TOLLED)
    with pytest.raises(rlcore.ConfigError, match="All policies share toll"):
        rlcore.build(REFERENCE, CONFIG | {"multiagent": {"policies": {"a": {"toll": 1.0}}}})


def test_two_owners_of_one_setting_are_both_named_and_the_first_keeps_it(caplog):
    rlcore.register_addon("tax", Toll)
    with rlcore.build(REFERENCE, TOLLED) as trainer:
        assert trainer.train()["toll"]["price"] == 1
    assert "'tax' cannot be used: its setting 'toll' belongs to the add-on 'toll'" in caplog.text


def test_every_instance_is_closed_once_even_if_the_run_is_refused():
    closed = []
    always(close=lambda self: closed.append(self.context.source is None))
    rlcore.build(REFERENCE, CONFIG).stop()
    assert sorted(closed) == [False, True]
    always(close=lambda self: closed.append(None), prefill=lambda self: [])
    with pytest.raises(rlcore.ConfigError, match="needs SyncReplayOptimizer"):
        rlcore.build(REFERENCE, CONFIG)
    assert closed[2:] == [None]


def test_a_run_resumes_under_its_own_whole_config(tmp_path):
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, trainer.config) as resumed:
        assert resumed.config == trainer.config


def test_one_that_fails_to_load_takes_nothing_else_down(caplog):
    host.register("addon", "broken", "no_such_module:Broken")
    assert rlcore.run(REFERENCE, TOLLED, {"training_iteration": 1})[0]["toll"]["price"] == 1
    assert "The add-on 'broken' cannot be used" in caplog.text


class Still(api.Optimizer):
    """As a loop does that samples by itself."""

    def step(self):
        self.workers.count(100, [rlcore.Episode(7.0, 100)])
        return True


def test_it_may_replace_the_loop_but_not_what_a_saved_policy_needs():
    always(adapt=classmethod(lambda cls, x, settings: x.with_updates(optimizer=Still)))
    (result,) = rlcore.run(REFERENCE, CONFIG, {"training_iteration": 1})
    assert (result["timesteps_total"], result["episode_reward_mean"]) == (100, 7)
    always(adapt=classmethod(lambda cls, x, settings: x.with_updates(networks=dict)))
    with pytest.raises(
        rlcore.ConfigError, match="'probe' may not replace the algorithm's networks"
    ):
        rlcore.build(REFERENCE, CONFIG)


@pytest.mark.parametrize("env", [Costly, vector("SameStep")])
def test_whole_infos_come_as_objects_even_if_their_arrays_are_reused(env):
    def on_fragment(self, fragment):
        infos = fragment.pop("info/*")[fragment["valid"]]
        seen.append(
            [x["pose"]["xy"][0] for x in infos] == fragment["obs"][1:, :, 0][fragment["valid"]]
        )
        return fragment

    def reusing(t, xy=np.zeros(2)):  # noqa: B008
        xy[0] = t
        return {"pose": {"xy": xy}, "name": "text"}

    seen = []
    always(info_columns=["*"], on_fragment=on_fragment)
    config = CONFIG | {"env": env, "env_config": {"info": reusing} if env is Costly else {}}
    rlcore.run(REFERENCE, config, {"training_iteration": 1})
    assert np.concatenate(seen).all()


def test_one_that_finds_itself_idle_is_left_out_unless_it_was_asked_for():
    always(is_idle=True, prefill=lambda self: [])
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        assert "probe" not in trainer.get_policy().addons
    rlcore.register_addon("toll", type("Idle", (Toll,), {"is_idle": True}))
    with pytest.raises(rlcore.ConfigError, match="'toll' does not apply to this task"):
        rlcore.build(REFERENCE, TOLLED)
