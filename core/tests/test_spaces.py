import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rlcore
from rlcore.api import Settings, Spaces, resolve_settings
from rlcore.testing import (
    REFERENCE,
    MaskedEnv,
    MatchEnv,
    PixelEnv,
    RandomEnv,
    check_learning,
    check_single_actions,
)

VECTORS = Dict(
    scalar=Box(-1, 1, (), np.float64),
    grid=Box(-3, 3, (2, 3, 4), np.int16),
    flags=Box(0, 1, (2,), np.bool_),
    choices=Tuple(
        [Discrete(3, start=-1), MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -5]])]
    ),
    bits=MultiBinary([2, 2]),
)
ACTIONS = {
    "discrete": Discrete(3, start=5),
    "multi-discrete": MultiDiscrete([2, 3], start=[-1, 4]),
    "bits": MultiBinary(3),
    "box": Box(np.float32([[0, -5], [0.1, 2]]), np.float32([[1, 5], [0.3, 3]])),
    "nest": Dict(a=Box(0, 4, (), np.int64), b=Tuple([Discrete(2), MultiBinary(1)])),
}
SMALL = {"seed": 0, "num_envs_per_worker": 4, "train_batch_size": 64, "timesteps_per_iteration": 1}


def codecs(observations, actions=None, **config):
    return Spaces(observations, actions or Discrete(2), resolve_settings(Settings, config))


def test_nests_of_every_kind_of_space_train_and_load(backend, tmp_path):
    actions = Dict(ACTIONS | {"open": Box(-np.inf, np.inf, (1,))})
    config = {
        **SMALL,
        "framework": backend,
        "env_config": {"observation_space": VECTORS, "action_space": actions},
        "observation_filter": "MeanStdFilter",
        "model": {"use_lstm": True, "lstm_use_prev_action": True, "max_seq_len": 4},
    }
    with rlcore.build(REFERENCE, config, RandomEnv) as trainer:
        trainer.train()  # RandomEnv raises on an action outside its space.
        check_single_actions(trainer)
        loaded = rlcore.load_policy(trainer.save(tmp_path), algorithm=REFERENCE)
    assert (loaded.observation_space, loaded.action_space) == (VECTORS, actions)


def test_images_beside_vectors_train(framework):
    observations = Dict(
        eye=Box(0, 255, (20, 14, 3), np.uint8),
        depth=Box(0, 5, (1, 9, 9)),
        gray=Box(0, 255, (10, 10), np.uint8),
        stack=Box(0, 255, (2, 8, 8, 3), np.uint8),
        speed=Box(-1, 1, (2,)),
    )
    config = {**SMALL, "framework": framework, "env_config": {"observation_space": observations}}
    with rlcore.build(REFERENCE, config, RandomEnv) as trainer:
        before = trainer.get_policy().get_weights()
        assert trainer.workers.sample()[0]["obs/eye"].dtype == np.uint8
        trainer.train()
        check_single_actions(trainer)
        after = trainer.get_policy().get_weights()
    first_layers = [name for name in after if name.endswith("conv0/w")]
    assert len(first_layers) == 4
    assert all((before[name] != after[name]).any() for name in first_layers)


@pytest.mark.parametrize(
    ("shape", "filters", "flat"),
    [
        ((84, 84, 4), None, 7 * 7 * 64),
        ((3, 210, 160), None, 10 * 7 * 64),
        ((84, 84, 4), [[16, [8, 8], 4], [32, [4, 4], 2], [256, [11, 11], 1]], 256),
    ],
)
def test_convolutions_suit_the_image(framework, shape, filters, flat):
    config = {
        "framework": framework,
        "env_config": {"observation_space": Box(0, 255, shape, np.uint8)},
        "model": {"conv_filters": filters, "conv_features": 8},
    }
    with rlcore.build(REFERENCE, config, RandomEnv) as trainer:
        assert trainer.get_policy().get_weights()["policy/main/obs/features/w"].shape == (flat, 8)
        assert trainer.compute_single_action(np.zeros(shape, np.uint8)) in (0, 1)


def test_the_numpy_backend_learns_from_images():
    check_learning(REFERENCE, {"env": PixelEnv, "framework": "numpy"}, 0.9, 20_000)


@pytest.mark.parametrize("name", ACTIONS)
def test_every_kind_of_action_is_learned(name):
    config = {"env": MatchEnv, "env_config": {"action_space": ACTIONS[name]}, "framework": "numpy"}
    check_learning(REFERENCE, config, 0.85, 120_000, greedy_episodes=20)


def test_a_box_action_is_scaled_for_the_environment_and_kept_as_sampled():
    sampled = np.array([[-3.0], [0.5]], np.float32)
    for normalize, expected in ((True, [[0], [7.5]]), (False, [[0], [0.5]])):
        codec = codecs(Discrete(2), Box(0, 10, (1,)), normalize_actions=normalize).actions
        assert codec.decode(sampled)[0].tolist() == expected
        assert codec.encode(expected)[1] == 0.5
    config = {**SMALL, "framework": "numpy", "env_config": {"action_space": Box(-1, 1, (1,))}}
    with rlcore.build(REFERENCE, config, RandomEnv) as trainer:
        assert np.abs(trainer.workers.sample()[0]["actions"]).max() > 1


def test_image_options():
    image = np.random.default_rng(0).integers(256, size=(1, 12, 8, 3), dtype=np.uint8)

    def encoded(**model):
        return codecs(Box(0, 255, (12, 8, 3), np.uint8), model=model).observations.encode(image)[
            "obs"
        ]

    np.testing.assert_equal(encoded(channel_major=True), image.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(
        encoded(grayscale=True)[..., 0], image @ [0.299, 0.587, 0.114], atol=0.51
    )
    np.testing.assert_allclose(
        encoded(dim=4), image.reshape(1, 4, 3, 4, 2, 3).mean((2, 4)), atol=0.51
    )
    centred = codecs(Box(0, 255, (12, 8, 3), np.uint8), model={"zero_mean": True})
    leaf = centred.observations.leaves[0].image
    assert np.array([0, 255]) * leaf.scale + leaf.shift == pytest.approx([-1, 1])


def test_the_action_mask_is_obeyed_everywhere_and_not_filtered(backend, tmp_path):
    config = {**SMALL, "framework": backend, "observation_filter": "MeanStdFilter"}
    with rlcore.build(REFERENCE, config, MaskedEnv) as trainer:
        learner = trainer.train()["info"]["learner"]["default_policy"]  # MaskedEnv would raise.
        assert learner["entropy"] == pytest.approx(np.log(2), abs=0.01)
        assert trainer.evaluate(5)["episodes"] == 5
        policy = rlcore.load_policy(trainer.save(tmp_path), algorithm=REFERENCE)
    assert not [name for name in policy.get_weights() if name.startswith("filter/obs/action_mask")]
    for action, mask in enumerate(np.eye(5, dtype=int).tolist()):
        assert policy.compute_single_action({"action_mask": mask, "progress": [0]}) == action
    with pytest.raises(rlcore.ConfigError, match="all zero"):
        policy.compute_single_action({"action_mask": [0] * 5, "progress": [0]})


def test_an_empty_mask_within_an_episode_is_an_error():
    class Stuck(MaskedEnv):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs | {"action_mask": np.zeros(5, np.int8)}, *rest

    with (
        rlcore.build(REFERENCE, {"framework": "numpy"}, Stuck) as trainer,
        pytest.raises(rlcore.EnvError, match="Stuck on worker 0.*all zero"),
    ):
        trainer.train()


def test_a_space_that_is_not_supported_is_refused_by_name():
    with pytest.raises(rlcore.ConfigError, match=r"observation\['word'\].*Text"):
        codecs(Dict(word=spaces.Text(4)))


def test_bounds_that_mean_unbounded_do_not_scale_an_image_away():
    assert codecs(Box(-1e9, 1e9, (9, 9, 3))).observations.leaves[0].image.scale == 1


def test_each_choice_needs_an_allowed_action():
    codec = codecs(Dict(action_mask=MultiBinary(4)), MultiDiscrete([2, 2])).observations
    assert codec.encode([{"action_mask": [1, 0, 0, 1]}])["obs/action_mask"].sum() == 2
    with pytest.raises(rlcore.ConfigError, match="all zero"):
        codec.encode([{"action_mask": [1, 1, 0, 0]}])


def test_a_box_of_flags_is_an_action_space():
    space = spaces.Box(0, 1, (3,), np.bool_)
    codec = Spaces(spaces.Discrete(2), space, Settings()).actions
    (taken,) = codec.decode(np.array([[-2, -0.1, 0.7]], np.float32))
    assert taken.dtype == bool and taken.tolist() == [[False, False, True]]
