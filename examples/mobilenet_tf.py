"""Keras's MobileNetV2 and an LSTM, for mobilenet_lstm.py."""

from typing import Any

import keras
import numpy as np

CELL_SIZE = 16


class MobileNetLstm(keras.Model):  # type: ignore[misc]
    """It is called a step at a time. The library resets and unrolls it, and adds the heads."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: int, cnn_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        # As `input_shape`, Keras would refuse sides below 32.
        self.cnn = keras.applications.MobileNetV2(
            input_tensor=keras.Input(cnn_shape), include_top=False, weights=None, pooling="avg"
        )
        self.lstm = keras.layers.LSTMCell(CELL_SIZE)

    def initial_state(self) -> list[Any]:
        return [np.zeros(CELL_SIZE, np.float32), np.zeros(CELL_SIZE, np.float32)]

    def call(self, obs: Any, state: list[Any]) -> Any:
        return self.lstm(self.cnn(obs), state)
