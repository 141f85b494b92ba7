import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore.api import read_preset

KEYS = "lr", "training_intensity", "policy_delay", "learning_starts"
USUAL = [1e-3, 128, 2, 1000]
FOR_A_BODY = [4e-4, 160, 3, 3000]


def task(actions=3, features=10, **more):
    shown = {
        "action_space": spaces.Box(-1, 1, (actions,)) if actions else spaces.Discrete(12),
        "observation_space": spaces.Box(-1, 1, (features,)),
    }
    small = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}, "buffer_size": 5000}
    return {"env": testing.RandomEnv, "env_config": shown} | small | more


@pytest.mark.parametrize(
    ("config", "taken"),
    [
        (task(), FOR_A_BODY),
        (task(17), [4e-4, 160, 3, 5000]),
        (task(2), USUAL),
        (task(0), USUAL),
        (task(features=9), USUAL),
        (task(model={"use_lstm": True}), [1e-3, 64, 1, 1000]),
        (task(lr=1e-3), USUAL),
        (task(learning_starts=0), [1e-3, 128, 2, 0]),
        (task(**read_preset("SAC", "efficient").config), [1e-3, 512, 4, 1000]),
    ],
)
def test_only_a_body_with_none_of_the_group_given_has_other_defaults(config, taken):
    with rlcore.build("SAC", config) as trainer:
        assert [trainer.config[key] for key in KEYS] == taken


@pytest.mark.parametrize("workers", [0, 1])
def test_a_body_trains_by_its_defaults_and_keeps_them(workers, tmp_path):
    with rlcore.build("SAC", task(num_workers=workers, timesteps_per_iteration=1)) as trainer:
        while (result := trainer.train())["timesteps_total"] < 3200:
            assert result["timesteps_total"] > 3000 or not result["info"]["num_updates"]
        owed = 1.25 * (result["timesteps_total"] - 3000)
        assert result["info"]["num_updates"] == pytest.approx(owed, abs=1)
        saved = trainer.save(tmp_path)
    with rlcore.restore(saved, config={"num_workers": 0}) as trainer:
        assert [trainer.config[key] for key in KEYS] == FOR_A_BODY
