"""Write small whole run folders in the format of the rlcore that is imported, as fixtures.

Run it once for each format version, with that version's sources and its number as the argument. It
leaves out what describes the machine, and TensorBoard's events.
"""

import sys
from pathlib import Path

import rlcore

TINY = {"env": "CartPole-v1", "seed": 0, "framework": "numpy", "num_workers": 0, "num_gpus": 0}
TINY |= {"timesteps_per_iteration": 100, "min_iter_time_s": 0, "model": {"fcnet_hiddens": [4]}}
TINY |= {"checkpoint_freq": 1, "keep_checkpoints_num": 2}
REPLAY = {"buffer_size": 150, "learning_starts": 50, "train_batch_size": 8}
RUNS = {
    "impala": ("IMPALA", {}),
    "dqn": ("DQN", REPLAY),
    "apex-with-replay": ("APEX", REPLAY | {"store_buffer_in_checkpoints": True}),
}

if __name__ == "__main__":
    folder = Path(__file__).with_name("folders") / f"v{sys.argv[1]}"
    if folder.exists():
        sys.exit(f"{folder} has been written already.")
    for name, (algorithm, config) in RUNS.items():
        rlcore.run(algorithm, TINY | config, {"training_iteration": 3}, out=folder / name)
        for pattern in ("events.*", "starts.jsonl", ".lock"):
            for file in (folder / name).glob(pattern):
                file.unlink()
