"""Measure the library's own overhead: the environment and the model cost next to nothing.

python examples/fast_image.py --framework torch --stop-timesteps 100000
"""

import argparse
import os
from typing import Any

import gymnasium
import numpy as np

import rlcore
from rlcore import tune


class FastImageEnv(gymnasium.Env[Any, Any]):
    """One constant image. It is float64, as users' often are whatever their space says."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (84, 84, 4), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._image = np.zeros((84, 84, 4))
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._image, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self._image, 1.0, self._steps >= 1000, False, {}


def torch_model() -> type:
    import torch

    class FastModel(torch.nn.Module):
        """One learned bias, whatever it sees."""

        def __init__(self, obs_space: Any, action_space: Any, num_outputs: int) -> None:
            super().__init__()
            self.num_outputs = num_outputs
            self.bias = torch.nn.Parameter(torch.zeros(()))
            self.unused = torch.nn.Parameter(torch.zeros(1))

        def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return self.bias.expand(len(obs), self.num_outputs), self.bias.expand(len(obs))

    return FastModel


def tf_model() -> type:
    import keras

    class FastModel(keras.Model):  # type: ignore[misc]
        """One learned bias, whatever it sees."""

        def __init__(self, obs_space: Any, action_space: Any, num_outputs: int) -> None:
            super().__init__()
            self.num_outputs = num_outputs
            self.bias = self.add_weight(shape=(), initializer="zeros")
            self.unused = self.add_weight(shape=(1,), initializer="zeros")

        def call(self, obs: Any) -> tuple[Any, Any]:
            outputs = self.bias * keras.ops.ones((keras.ops.shape(obs)[0], self.num_outputs))
            return outputs, outputs[:, 0]

    return FastModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=["torch", "tf", "tf2", "tfe"], default="torch")
    parser.add_argument("--num-cpus", type=int, default=4)
    parser.add_argument("--stop-iters", type=int, default=200)
    parser.add_argument("--stop-timesteps", type=int, default=100_000)
    args = parser.parse_args()

    rlcore.init(num_cpus=args.num_cpus)
    model = torch_model() if args.framework == "torch" else tf_model()
    rlcore.ModelCatalog.register_custom_model("fast_model", model)
    config = {
        "env": FastImageEnv,
        "framework": args.framework,
        "model": {"custom_model": "fast_model"},
        "compress_observations": True,
        "num_gpus": int(os.environ.get("RLLIB_NUM_GPUS", "0")),
        "num_workers": 2,
        "num_envs_per_worker": 10,
        "num_multi_gpu_tower_stacks": 1,
        "num_aggregation_workers": 1,
        "broadcast_interval": 50,
        "rollout_fragment_length": 100,
        "train_batch_size": tune.sample_from(lambda spec: 1000 * max(1, spec.config.num_gpus)),
        "fake_sampler": True,
    }
    stop = {"training_iteration": args.stop_iters, "timesteps_total": args.stop_timesteps}
    result = tune.run("IMPALA", config=config, stop=stop, verbose=1).trials[0].last_result
    print(f"{result['info']['num_steps_trained'] / result['time_total_s']:,.0f} steps trained/s")


if __name__ == "__main__":
    main()
