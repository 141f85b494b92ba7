import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._format.values import Unavailable, decode, encode
from rlcore.testing import REFERENCE, MatchEnv, RandomEnv, first_batches

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": RandomEnv, "seed": 0, "framework": "numpy", "observation_filter": "MeanStdFilter"}


@pytest.fixture
def saved(tmp_path):
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        trainer.train()
        return Path(trainer.save(tmp_path / "saved"))


def edit(folder, change):
    file = folder / "checkpoint.json"
    data = json.loads(file.read_text())
    change(data)
    file.write_text(json.dumps(data))


@pytest.mark.parametrize("rule", ["adam", "rmsprop"])
def test_a_restored_trainers_next_update_equals_the_uninterrupted_ones(backend, rule, tmp_path):
    schedule = [[0, 0.01], [5000, 0]]
    config = CONFIG | {
        "framework": backend,
        "opt_type": rule,
        "momentum": 0.5 * (rule == "rmsprop"),
        "lr_schedule": schedule,
    }
    (batch,) = first_batches(REFERENCE, config)
    with rlcore.build(REFERENCE, config) as first:
        before = first.train()
        with rlcore.restore(first.save(tmp_path)) as second:
            for trainer in (first, second):
                trainer.get_policy().learn_on_batch(batch)
            np.testing.assert_equal(
                second.get_policy().get_weights(), first.get_policy().get_weights()
            )
            assert second.get_policy().rng.random() == first.get_policy().rng.random()
            after = second.train()
    assert after["training_iteration"] == 2
    assert after["timesteps_total"] == before["timesteps_total"] + after["timesteps_this_iter"]
    assert after["episodes_total"] > before["episodes_total"]


def test_settings_given_at_restore_win(saved):
    with rlcore.restore(saved, {"lr": 0.5, "opt_type": "rmsprop"}) as trainer:
        assert trainer.train()["info"]["learner"]["default_policy"]["cur_lr"] == 0.5
    with pytest.raises(rlcore.ConfigError, match="do not fit"):
        rlcore.restore(saved, {"model": {"fcnet_hiddens": [8]}})
    with pytest.raises(rlcore.ConfigError, match="observation space"):
        rlcore.restore(saved, {"env": MatchEnv})


def test_a_loaded_policy_is_greedy_thread_safe_and_checks_its_input(saved):
    policy = rlcore.load_policy(saved)
    observations = np.random.default_rng(0).uniform(-1, 1, (200, 3)).tolist()
    with rlcore.restore(saved) as trainer:
        expected = [trainer.compute_single_action(obs, explore=False) for obs in observations]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(policy.compute_single_action, observations)) == expected
    assert policy.compute_actions(observations).tolist() == expected
    assert set(policy.compute_action([0, 0, 0], full_fetch=True)[2]) == {"action_logp", "vf_preds"}
    with pytest.raises(rlcore.Error, match=r"shape \(2,\).*\(3,\)"):
        policy.compute_single_action([0, 0])


def test_any_setting_can_be_saved():
    kept = {
        "space": spaces.Dict({"b": spaces.Box(-np.inf, 1, (2,)), "a": spaces.MultiBinary(2)}),
        "pairs": {1: (2, float("inf"))},
        "array": np.arange(3),
        "$rlcore": "not a tag",
    }
    arrays = {}
    text = json.dumps(
        encode(kept | {"class": MatchEnv, "lambda": lambda: 0}, arrays), allow_nan=False
    )
    found = decode(json.loads(text), arrays, str)
    assert found.pop("class").endswith(":MatchEnv")
    assert isinstance(found.pop("lambda"), Unavailable)
    np.testing.assert_equal(found, kept)


def test_what_could_not_be_saved_is_asked_for_by_name(tmp_path):
    with rlcore.build(REFERENCE, CONFIG, lambda: RandomEnv()) as trainer:
        trainer.save(tmp_path)
    assert rlcore.load_policy(tmp_path).compute_single_action([0, 0, 0]) in (0, 1)
    with pytest.raises(rlcore.CheckpointError, match="env: .*cannot be saved"):
        rlcore.restore(tmp_path)
    rlcore.restore(tmp_path, {"env": RandomEnv}).stop()


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("key", ["env", "callbacks"])
def test_a_checkpoint_imports_nothing_without_trust(saved, tmp_path, monkeypatch, tagged, key):
    module = f"stranger_{key}_{tagged}"
    source = (
        "from rlcore.testing import RandomEnv as env\nfrom rlcore import Callbacks as callbacks\n"
    )
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    name = f"{module}:{key}"
    edit(
        saved,
        lambda d: d["config"].update(
            {key: {"$rlcore": "import", "value": name} if tagged else name}
        ),
    )
    rlcore.load_policy(saved)
    with pytest.raises(rlcore.CheckpointError, match=f"{key}: .*{name}.*--trust"):
        rlcore.restore(saved)
    assert module not in sys.modules
    rlcore.restore(saved, trust=True).stop()
    assert module in sys.modules


def test_a_checkpoint_cannot_call_a_function_of_a_loaded_module(saved, tmp_path):
    made = tmp_path / "made"
    edit(saved, lambda d: d["config"].update(env="os:makedirs", env_config={"name": str(made)}))
    with pytest.raises(rlcore.CheckpointError, match="--trust"):
        rlcore.restore(saved)
    assert not made.exists()


@pytest.mark.parametrize("pattern", ["checkpoint.json", "weights-*", "learner-*"])
def test_a_cut_off_checkpoint_is_refused_by_name(saved, pattern):
    (file,) = saved.glob(pattern)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(rlcore.CheckpointError, match=f"{file.name} is cut off"):
        rlcore.restore(saved)


def test_a_newer_format_is_refused(saved):
    edit(saved, lambda data: data.update(format_version=99))
    with pytest.raises(rlcore.CheckpointError, match="format version 99.*Upgrade"):
        rlcore.load_policy(saved)


@pytest.mark.skipif(sys.platform != "linux", reason="uses a file size limit")
def test_a_save_that_runs_out_of_room_leaves_the_previous_checkpoint(saved):
    import resource

    before, limits = (
        rlcore.load_policy(saved).get_weights(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    files = sorted(saved.iterdir())
    with rlcore.restore(saved) as trainer:
        trainer.train()
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            with pytest.raises(rlcore.RunError, match="Could not save.*untouched"):
                trainer.save(saved)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(saved.iterdir()) == files
    np.testing.assert_equal(rlcore.load_policy(saved).get_weights(), before)


def test_initial_weights_bring_the_model_and_the_statistics(tmp_path):
    with rlcore.build(REFERENCE, CONFIG | {"model": {"fcnet_hiddens": [9]}}) as donor:
        donor.train()
        donor.save(tmp_path / "donor")
    config = {"env": RandomEnv, "framework": "numpy", "initial_weights": tmp_path / "donor"}
    with rlcore.build(REFERENCE, config) as heir:
        np.testing.assert_equal(heir.get_policy().get_weights(), donor.get_policy().get_weights())
        assert heir.train()["training_iteration"] == 1
        heir.save(tmp_path / "heir")
    with pytest.raises(rlcore.ConfigError, match="model.fcnet_hiddens"):
        rlcore.build(REFERENCE, config | {"model": {"fcnet_hiddens": [5]}})
    with pytest.raises(rlcore.ConfigError, match="initial_weights.*observation space"):
        rlcore.build(REFERENCE, config, MatchEnv)
    shutil.rmtree(tmp_path / "donor")
    rlcore.restore(tmp_path / "heir").stop()


@pytest.mark.parametrize(
    "change",
    [
        {"exploration_config": "stranger:X"},
        {"exploration": {"type": "stranger:X"}},
        {"callbacks": "stranger"},
    ],
)
def test_no_other_spelling_gets_a_module_imported(saved, tmp_path, monkeypatch, change):
    (tmp_path / "stranger.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit(saved, lambda data: data["config"].update(change))
    with pytest.raises(rlcore.ConfigError, match="stranger"):
        rlcore.restore(saved)


@pytest.mark.parametrize(
    "bad",
    [
        {"prev_reward": np.nan},
        {"prev_reward": [1, 2]},
        {"state": [[np.nan] * 4] * 2},
        {"state": []},
    ],
)
def test_a_recurrent_policy_refuses_bad_memory(bad):
    model = {"use_lstm": True, "lstm_use_prev_reward": True, "lstm_cell_size": 4}
    with rlcore.build(REFERENCE, CONFIG | {"model": model}) as trainer:
        good = {"state": trainer.get_policy().get_initial_state(), "prev_reward": 1}
        assert len(trainer.compute_single_action([0, 0, 0], **good)) == 3
        with pytest.raises(rlcore.ConfigError, match=next(iter(bad))):
            trainer.compute_single_action([0, 0, 0], **good | bad)
