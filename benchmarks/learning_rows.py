"""The runs of benchmarks/learning.py, and the scores that they are held to."""

from dataclasses import dataclass, field

from contenders.ours import PEERS_DQN

PEER = "SB3"
"""Stands for Stable-Baselines3's DQN where a row names its algorithm."""


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str
    steps: int
    must: float | None = None
    aim: float | None = None
    settings: dict = field(default_factory=dict)
    seeds: int = 3
    against: str | None = None
    """Another row. `must` and `aim` are then shares of its median."""

    @property
    def name(self):
        return f"{self.algorithm}-{self.env.replace('/', '-')}"


_TEN_EPISODES = {"metrics_num_episodes_for_smoothing": 10}
_AS_PEER = PEERS_DQN | {"observation_filter": "NoFilter"}
"""The peer's network is given raw observations, and its settings were tuned for those."""

ROWS = [
    Row("PPO", "Hopper-v5", 1_000_000, 2000, 2400),
    Row("PPO", "HalfCheetah-v5", 1_000_000, 1500, 4000),
    Row("PPO", "Walker2d-v5", 1_000_000, 2000, 3500),
    Row("PPO", "Pendulum-v1", 300_000, -200, -160),
    Row("PPO", "LunarLander-v3", 500_000, 200, 260),
    Row("PPO", "MiniGrid-DoorKey-6x6-v0", 500_000, 0.9, 0.95),
    Row("PPO", "popgym-RepeatPreviousEasy-v0", 1_000_000, 0.9, 0.99, {"model": {"use_lstm": True}}),
    Row("PPO", "MinAtar/Breakout-v1", 2_000_000, 9, 20),
    Row("IMPALA", "LunarLander-v3", 3_000_000, 200),
    Row("IMPALA", "Pendulum-v1", 2_000_000, -250),
    Row("DQN", "LunarLander-v3", 300_000, 200, 250),
    Row("DQN", "MinAtar/Breakout-v1", 1_000_000, 8, 14),
    Row(PEER, "CartPole-v1", 50_000, seeds=10),
    Row("DQN", "CartPole-v1", 50_000, 0.9, 1, _AS_PEER, seeds=10, against=f"{PEER}-CartPole-v1"),
    Row("SAC", "HalfCheetah-v5", 100_000, 3500, 5500, _TEN_EPISODES),
    Row("SAC", "Pendulum-v1", 15_000, -180, -150, _TEN_EPISODES),
    Row("TD3", "HalfCheetah-v5", 100_000, 3000, 4500, _TEN_EPISODES),
]
