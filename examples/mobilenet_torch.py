"""MobileNetV2 (Sandler et al., 2018) and an LSTM in torch, for mobilenet_lstm.py."""

from typing import Any

import torch
from torch import Tensor, nn

STAGES = [
    # expansion, channels, blocks, the first block's stride
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
FEATURES = 1280
CELL_SIZE = 16


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return [layer, nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    """Widen, filter each channel on its own, and project back without an activation."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.adds_input = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *([*conv(inputs, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []),
            *conv(wide, wide, 3, stride, groups=wide),
            nn.ReLU6(inplace=True),
            *conv(wide, outputs, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.adds_input else y


def mobilenet_v2(channels: int) -> nn.Sequential:
    """Images [N, channels, H, W] to features [N, 1280]."""
    layers, width = [*conv(channels, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    for expansion, outputs, blocks, stride in STAGES:
        for index in range(blocks):
            layers.append(InvertedResidual(width, outputs, 1 if index else stride, expansion))
            width = outputs
    layers += [*conv(width, FEATURES, 1), nn.ReLU6(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class MobileNetLstm(nn.Module):
    """It is called a step at a time. The library resets and unrolls it, and adds the heads."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: int, cnn_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.cnn = mobilenet_v2(cnn_shape[0])
        self.lstm = nn.LSTMCell(FEATURES, CELL_SIZE)

    def initial_state(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(CELL_SIZE), torch.zeros(CELL_SIZE)

    def forward(self, obs: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Any]:
        hidden, cell = self.lstm(self.cnn(obs), state)
        return hidden, (hidden, cell)
