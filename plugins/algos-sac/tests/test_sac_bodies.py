import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import read_preset

USUAL, FOR_A_BODY = (True, 1000, 1), ("last", 3000, 0.002)


def taken(trainer):
    config = trainer.config
    return config["model"]["layer_norm"], config["learning_starts"], config["actor_tau"]


def task(actions=3, features=10, **more):
    shown = {
        "action_space": spaces.Box(-1, 1, (actions,)) if actions else spaces.Discrete(12),
        "observation_space": spaces.Box(-1, 1, (features,)),
    }
    small = {"framework": "numpy", "model": {"fcnet_hiddens": [8, 8]}, "buffer_size": 5000}
    return {"env": testing.RandomEnv, "env_config": shown, "seed": 0} | small | more


@pytest.mark.parametrize(
    ("config", "wanted"),
    [
        (task(), FOR_A_BODY),
        (task(17), ("last", 5000, 0.002)),
        (task(2), USUAL),
        (task(0), USUAL),
        (task(features=9), USUAL),
        (task(model={"use_lstm": True}), (False, *USUAL[1:])),
        (task(model={"layer_norm": True}), (True, *FOR_A_BODY[1:])),
        (task(learning_starts=0, actor_tau=1), ("last", 0, 1)),
        (task(**read_preset("SAC", "efficient").config), USUAL),
    ],
)
def test_only_a_body_has_other_defaults_and_what_is_given_wins(config, wanted):
    with rlcore.build("SAC", config) as trainer:
        assert taken(trainer) == wanted


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_a_body_trains_by_its_defaults_and_keeps_them(workers, tmp_path):
    with rlcore.build("SAC", task(num_workers=workers, timesteps_per_iteration=3050)) as trainer:
        result = trainer.train()
        assert result["info"]["num_updates"] == result["timesteps_total"] - 3000
        saved = trainer.save(tmp_path)
    with rlcore.restore(saved, config={"num_workers": 0}) as trainer:
        assert taken(trainer) == FOR_A_BODY
    rlcore.shutdown()


@pytest.mark.parametrize("norm", [False, True])
def test_a_body_takes_weights_with_other_norms(norm, tmp_path):
    seen = np.linspace(-1, 1, 10)
    with rlcore.build("SAC", task(model={"fcnet_hiddens": [8, 8], "layer_norm": norm})) as trainer:
        saved, action = trainer.save(tmp_path), trainer.compute_single_action(seen, explore=False)
    with rlcore.build("SAC", task()) as a, rlcore.build("SAC", task(initial_weights=saved)) as b:
        a.restore(saved)
        for trainer in (a, b):
            assert taken(trainer)[0] is norm
            np.testing.assert_allclose(trainer.compute_single_action(seen, explore=False), action)
