"""Train a large custom model that has its own memory: MobileNetV2, followed by an LSTM.

python examples/mobilenet_lstm.py --framework torch --stop-iters 2
"""

import argparse
import os
from typing import Any

import gymnasium
import numpy as np

import rlcore
from rlcore import tune


class RandomEnv(gymnasium.Env[Any, Any]):
    """Random observations and rewards, in episodes of ten steps on average."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.observation_space = config["observation_space"]
        self.action_space = config["action_space"]

    def _observe(self) -> Any:
        return self.np_random.random(self.observation_space.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ends = bool(self.np_random.random() < 0.1)
        return self._observe(), float(self.np_random.uniform(-1, 1)), ends, False, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=["torch", "tf", "tf2", "tfe"], default="torch")
    parser.add_argument("--image-size", type=int, help="By default 224 on torch and 4 on tf.")
    parser.add_argument("--stop-iters", type=int, default=200)
    parser.add_argument("--stop-timesteps", type=int, default=100_000)
    parser.add_argument("--stop-reward", type=float, default=0.0)
    args = parser.parse_args()

    if args.framework == "torch":
        import mobilenet_torch

        side = args.image_size or 224
        model, shape = mobilenet_torch.MobileNetLstm, (3, side, side)
    else:
        import mobilenet_tf

        side = args.image_size or 4
        model, shape = mobilenet_tf.MobileNetLstm, (side, side, 3)
    rlcore.ModelCatalog.register_custom_model("my_model", model)
    config = {
        "env": RandomEnv,
        "env_config": {
            "action_space": gymnasium.spaces.Discrete(2),
            "observation_space": gymnasium.spaces.Box(0.0, 1.0, shape, np.float32),
        },
        "framework": args.framework,
        "model": {
            "custom_model": "my_model",
            "custom_model_config": {"cnn_shape": shape},
            "max_seq_len": 20,
            "vf_share_layers": True,
        },
        "num_gpus": int(os.environ.get("RLLIB_NUM_GPUS", "0")),
        "num_workers": 0,
        "num_envs_per_worker": 2,
        "train_batch_size": 80,
        # An update holds the activations of every image in its minibatch: two sequences of 20.
        "sgd_minibatch_size": 40,
        "num_sgd_iter": 2,
    }
    stop = {
        "training_iteration": args.stop_iters,
        "timesteps_total": args.stop_timesteps,
        "episode_reward_mean": args.stop_reward,
    }
    tune.run("PPO", config=config, stop=stop, verbose=1)


if __name__ == "__main__":
    main()
