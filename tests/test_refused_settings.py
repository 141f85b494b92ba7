"""A setting that cannot act, and a file that cannot be read, are refused with the cause."""

import numpy as np
import pytest

import rlcore
from rlcore._config.experiment import read_experiment
from rlcore.testing import RandomEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


def random_env(observations=None, actions=None, **config):
    options = {"observation_space": observations, "action_space": actions}
    return rlcore.build("IMPALA", SMALL | {"env_config": options} | config, RandomEnv)


@pytest.mark.parametrize(
    ("key", "value"),
    [("grad_clip", -1), ("grad_clip", 0), ("sgd_minibatch_size", 0), ("min_iter_time_s", np.inf)],
)
def test_a_limit_holds_under_another_default(key, value):
    with pytest.raises(rlcore.ConfigError, match=f"{key} cannot be"):
        rlcore.build("PPO", SMALL | {key: value}, "CartPole-v1")


def test_momentum_under_adam_is_refused_unless_a_stored_run_has_it(tmp_path):
    with pytest.raises(rlcore.ConfigError, match=r"momentum is 0\.9.*opt_type to rmsprop"):
        random_env(momentum=0.9)
    with random_env(momentum=0.9, opt_type="rmsprop") as trainer:
        saved = trainer.save(tmp_path)
    with rlcore.restore(saved, {"opt_type": "adam"}) as trainer:
        saved = trainer.save(tmp_path)
    rlcore.restore(saved).stop()
    with pytest.raises(rlcore.ConfigError, match=r"momentum is 0\.5"):
        rlcore.restore(saved, {"momentum": 0.5})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"a":' * 900 + "1" + "}" * 900, "the limit is 100 levels"),
        ("a.json", '{"lr": ' + "9" * 5000 + "}", "too long to read"),
        ("a.toml", "lr = " + "9" * 5000, "too long to read"),
        ("a.yaml", "a: 1\n" * 500_000, "over 2 MB"),
        ("a.json", " \n", "found nothing"),
        ("a.json", '{\n// rate\n"lr": 1}', "line 2: JSON has no comments"),
        ("a.json", '{"lr": 1,\n}', "no comma before }|trailing comma"),
        ("a.yaml", "model:\n\xa0\xa0use_lstm: true", "line 2: it has a no-break space"),
        ("a.yaml", "lr:\xa00.1", "line 1: it has a no-break space"),
        ("a.toml", "lr =\xa00.1", "line 1: it has a no-break space"),
        ("a.json", '{"lr":\xa00.1}', "line 1: it has a no-break space"),
        *((f"a.{kind}", "```\n{}\n```", "line 1: .* fence") for kind in ("yaml", "json", "toml")),
    ],
    ids=lambda value: value[:12],
)
def test_a_settings_file_is_refused_with_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(rlcore.ConfigError, match=message):
        read_experiment(tmp_path / name)


def test_only_the_first_problems_are_listed():
    with pytest.raises(rlcore.ConfigError, match="And 9,900 more") as caught:
        rlcore.build("IMPALA", {f"key{i}": 1 for i in range(10_000)})
    assert str(caught.value).count("\n") == 101
