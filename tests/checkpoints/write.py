"""Write small checkpoints in the current format, with what they answer, as fixtures.

Run it once for each new format version. The fixtures of earlier versions are never written again.
"""

import json
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces

import rlcore
from rlcore._format.checkpoint import FORMAT_VERSION
from rlcore.testing import RandomEnv

TINY = {"seed": 0, "framework": "numpy", "num_workers": 0, "num_gpus": 0, "min_iter_time_s": 0}
TINY |= {"timesteps_per_iteration": 200, "model": {"fcnet_hiddens": [4]}}
REPLAY = {"env": "CartPole-v1", "buffer_size": 100, "learning_starts": 50, "train_batch_size": 8}
NESTED = {
    "observation_space": spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Box(-1, 2, (2,))),
    "action_space": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 3, (1,))]),
}
GRID = spaces.Box(0, 1, (8, 8, 1), bool)
LSTM = {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 3, "lstm_use_prev_action": True}
RECORDED = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
RUNS = {
    "IMPALA": {"env": RandomEnv, "env_config": NESTED, "model": LSTM, "opt_type": "rmsprop"},
    "PPO": {"env": "Pendulum-v1", "observation_filter": "MeanStdFilter", "kl_coeff": 0.2},
    "DQN": REPLAY,
    "APEX": REPLAY,
    "SAC": REPLAY | {"env": "Pendulum-v1", "training_intensity": 1},
    "TD3": REPLAY | {"env": "Pendulum-v1", "training_intensity": 1},
    "PPO-grid": {
        "env": RandomEnv,
        "env_config": {"observation_space": GRID},
        "train_batch_size": 64,
    },
    "BC": {"input": {"obs": RECORDED, "actions": (RECORDED[:, 0] > 0).astype(int)}},
}


def answer(policy, **options):
    """What the policy makes of an observation of ones, as a flat list."""
    space = policy.observation_space
    obs = {"a": 1, "b": [1, 1]} if isinstance(space, spaces.Dict) else np.ones(space.shape)
    action, state, extra = policy.compute_single_action(obs, full_fetch=True, **options)
    parts = [spaces.flatten(policy.action_space, action), *state, *extra.values()]
    return np.concatenate([np.ravel(part) for part in parts]).tolist()


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{FORMAT_VERSION}")
    if folder.exists():
        sys.exit(f"{folder} has been written already.")
    for name, config in RUNS.items():
        with rlcore.build(name.partition("-")[0], TINY | config) as trainer:
            result = trainer.train()
            path = trainer.save(folder / name.lower())
        expected = {
            "timesteps": result["timesteps_total"],
            "answer": answer(rlcore.load_policy(path)),
        }
        Path(path, "expected.json").write_text(json.dumps(expected) + "\n")
