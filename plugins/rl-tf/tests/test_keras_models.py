"""A user's `keras.Model`."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import rlcore
from rlcore.testing import (
    REFERENCE,
    CueEnv,
    MatchEnv,
    RandomEnv,
    check_learning,
    check_shard_equivalence,
    check_single_actions,
    first_batches,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*unbuilt state")  # Layers that are never called.

SHORT = {"rollout_fragment_length": 4, "train_batch_size": 64, "timesteps_per_iteration": 100}


class Features(keras.Model):
    def __init__(self, obs_space, action_space, num_outputs, width=16):
        super().__init__()
        self.hidden = layers.Dense(width, "tanh")

    def call(self, obs):
        return self.hidden(obs)


class Pair(Features):
    def __init__(self, obs_space, action_space, num_outputs):
        super().__init__(obs_space, action_space, num_outputs)
        self.heads = [layers.Dense(num_outputs), layers.Dense(1)]

    def call(self, obs):
        return tuple(head(self.hidden(obs)) for head in self.heads)


class Gru(keras.Model):
    def __init__(self, *_):
        super().__init__()
        self.cell = layers.GRUCell(16, dropout=0.5)

    def initial_state(self):
        return np.full(16, 0.1)

    def call(self, obs, state):
        features, (state,) = self.cell(obs, [state])
        return features, state


class Lstm(keras.Model):
    def __init__(self, *_):
        super().__init__()
        self.norm = layers.BatchNormalization()
        self.lstm = layers.LSTM(8, return_state=True)

    def initial_state(self):
        return [tf.zeros(8), tf.zeros(8)]

    def call(self, obs, state):
        features, *state = self.lstm(self.norm(obs)[:, None], initial_state=state)
        return features, state


class Mixed(keras.Model):
    def __init__(self, *_):
        super().__init__()
        self.dropout = layers.Dropout(0.5)
        self.norm = layers.BatchNormalization(momentum=0.75)
        self.frozen = keras.Sequential([layers.Dense(8), layers.BatchNormalization()])
        self.frozen.trainable = False
        self.unused = self.add_weight(shape=(2,), initializer="ones")
        self.never_called = layers.Dense(3)

    def call(self, obs, training=True):
        return self.frozen(self.norm(self.dropout(obs, training=training), training=training))


def config(model, env=RandomEnv, **changes):
    settings = {"custom_model": model} | changes.pop("settings", {})
    return {"env": env, "framework": "tf", "seed": 0, "model": settings, **SHORT, **changes}


def changed_by_training(settings):
    with rlcore.build(REFERENCE, settings) as trainer:
        before = trainer.get_policy().get_weights()
        trainer.train()
        after = trainer.get_policy().get_weights()
    return {
        name.partition("custom/")[2]: not np.array_equal(x, after[name])
        for name, x in before.items()
        if "custom/" in name
    }


@pytest.mark.parametrize("model", [Features, Pair])
def test_a_feed_forward_model_learns(model):
    check_learning(REFERENCE, config(model, MatchEnv, lr=1e-2), 0.9, 10_000)


def test_a_model_with_memory_learns_a_memory_task():
    settings = config(Gru, CueEnv, env_config={"delay": 1}, lr=1e-2)
    check_learning(REFERENCE, settings, 0.9, 30_000)


@pytest.mark.parametrize(("model", "use_lstm"), [(Mixed, False), (Gru, True), (Lstm, False)])
def test_the_learner_sees_what_the_actor_saw(model, use_lstm):
    options = {"use_lstm": use_lstm, "max_seq_len": 3}
    settings = config(model, env_config={"max_length": 3}, settings=options)
    (batch,) = first_batches(REFERENCE, settings)
    with rlcore.build(REFERENCE, settings) as trainer:
        found = trainer.get_policy().evaluate_batch(batch)
        check_single_actions(trainer)
    valid = batch["valid"] > 0
    assert batch["episode_start"][1:].any()
    for name in ("action_logp", "vf_preds"):
        rows = len(valid)
        np.testing.assert_allclose(found[name][:rows][valid], batch[name][:rows][valid], atol=1e-5)


def test_frozen_and_unused_weights_stay_and_statistics_move():
    changed = changed_by_training(config(Mixed))
    norm = {f"norm.{name}" for name in ("gamma", "beta", "moving_mean", "moving_variance")}
    assert {name for name, moved in changed.items() if moved} == norm
    assert {"unused", "frozen.0.kernel", "frozen.1.moving_mean"} < changed.keys()


def test_statistics_are_measured_with_dropout_off():
    (batch,) = first_batches(REFERENCE, config(Mixed))
    batch["obs"][:] = 2
    with rlcore.build(REFERENCE, config(Mixed)) as trainer:
        trainer.get_policy().learn_on_batch(batch)
        weights = trainer.get_policy().get_weights()
    np.testing.assert_allclose(weights["policy/main/custom/norm.moving_mean"], 0.25 * 2)
    np.testing.assert_allclose(weights["policy/main/custom/norm.moving_variance"], 0.75)


def test_fake_gpus_give_one_devices_gradients_and_statistics():
    check_shard_equivalence(REFERENCE, config(Lstm), counts=[2])


def test_a_model_is_traced_once_for_each_shape():
    shapes = []

    class Counted(Gru):
        def call(self, obs, state):
            if not tf.executing_eagerly():
                shapes.append(tuple(obs.shape))
            return super().call(obs, state)

    with rlcore.build(REFERENCE, config(Counted)) as trainer:
        trainer.train()
        traced = len(shapes)
        trainer.train()
    assert len(shapes) == traced
    assert shapes.count((16, 3)) == 1


def test_dict_observations_arrive_as_a_dict_and_a_function_may_build_the_model():
    def functional(obs_space, action_space, num_outputs):
        inputs = {key: keras.Input(space.shape, name=key) for key, space in obs_space.items()}
        seen = layers.Flatten()(layers.Conv2D(2, 3)(inputs["image"]))
        return keras.Model(inputs, layers.Concatenate()([seen, layers.Dense(4)(inputs["gear"])]))

    space = spaces.Dict(image=spaces.Box(0, 255, (8, 8, 3), np.uint8), gear=spaces.Discrete(3))
    changed = changed_by_training(config(functional, env_config={"observation_space": space}))
    assert list(changed.values()) == [True] * 4


def test_a_method_under_tf_function_trains_and_keeps_autograph():
    class Decorated(Features):
        @tf.function
        def call(self, obs):
            if tf.reduce_max(obs) > 100:
                obs = obs / 100
            return self.encode(obs)

        @tf.function
        def encode(self, obs):
            return self.hidden(obs)

    assert changed_by_training(config(Decorated)) == {"hidden.kernel": True, "hidden.bias": True}


def test_half_precision_trains():
    def halved(*_):
        return keras.Sequential([layers.Dense(4, dtype="mixed_float16")])

    assert changed_by_training(config(halved)) == {"0.kernel": True, "0.bias": True}


def test_the_seed_decides_the_first_weights_and_leaves_the_programs_streams_alone():
    def first(seed):
        settings = config(Features, seed=seed, settings={"custom_model_config": {"width": 5}})
        with rlcore.build(REFERENCE, settings) as trainer:
            return trainer.get_policy().get_weights()["policy/main/custom/hidden.kernel"]

    state = random.getstate()
    assert first(1).shape == (3, 5)
    assert np.array_equal(first(1), first(1))
    assert not np.array_equal(first(1), first(2))
    assert random.getstate() == state


class NotKeras:
    def __init__(self, *_):
        pass


class RawVariable(Features):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.scale = tf.Variable(1.0)


class Stateful(Features):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rnn = layers.GRU(4, stateful=True)


class Forgetful(Gru):
    def call(self, obs, state):
        return obs


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NotKeras, "NotKeras is not a keras.Model.*set framework to torch"),
        (RawVariable, "scale is a tf.Variable.*add_weight"),
        (Stateful, "rnn is stateful.*initial_state"),
        (Forgetful, r"must return \(result, state\)"),
    ],
)
def test_a_model_that_cannot_work_is_refused(model, message):
    with pytest.raises(rlcore.Error, match=message):
        rlcore.build(REFERENCE, config(model))
