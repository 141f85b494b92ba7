"""The runs of benchmarks/learning.py, and the scores that they are held to."""

from dataclasses import dataclass, field

from contenders.ours import PEERS_DQN, PEERS_SAC

POINTS = 20
"""Of a run's curve."""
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
    ranges: dict = field(default_factory=dict)
    """Under self-play: by figure of greedy games against random play, the least and the most."""
    preset: str | None = None
    label: str = ""
    """Tells it from another row of this algorithm and task."""
    until: float | None = None
    """A mean return. The score is then the steps taken to it, and `must` and `aim` are the most."""
    enough: float | None = None
    """A mean return at which the run ends early, with that as its score."""
    greedy: int | None = None
    """So many greedy episodes at the end give the score, and not those of training."""
    killed_at: int | None = None
    """The step at which the last seed's process is killed."""

    def is_killed(self, seed):
        return self.killed_at is not None and seed == self.seeds - 1

    @property
    def is_atari(self):
        return self.env.startswith("ALE/")

    @property
    def is_game(self):
        return ":" in self.env

    @property
    def task(self):
        return self.env.partition(":")[0].rpartition(".")[2] if self.is_game else self.env

    @property
    def name(self):
        return f"{self.algorithm}-{self.task.replace('/', '-')}-{self.label}".rstrip("-")


_TEN_EPISODES = {"metrics_num_episodes_for_smoothing": 10}
_BODY = {"settings": _TEN_EPISODES, "greedy": 10}
_EFFICIENT = _BODY | {"preset": "efficient", "label": "efficient"}
_PLAIN = _BODY | {"settings": _TEN_EPISODES | PEERS_SAC, "label": "2018"}
_SELF_PLAY = {"multiagent": {"self_play": True}}
_POSITIONS = {"wrappers": ["tasks:WithoutVelocities"]}
_JAX = {"framework": "jax"}
"""It takes half of torch's time for an LSTM."""
_POSITIONS_LSTM = _POSITIONS | _TEN_EPISODES | _JAX | {"model": {"use_lstm": True}}
_BFLOAT16 = {f"bfloat16-{x}": {"framework": x, "precision": "bfloat16"} for x in ("torch", "jax")}
_RAINBOW = {"preset": "rainbow", "label": "rainbow"}
_TEAM = {"preset": "team", "label": "team"}
_TO_200 = {"until": 200, "label": "to-200"}
_NOT_STICKY = {"env_config": {"repeat_action_probability": 0}}
_ONE_WORKER = _NOT_STICKY | {"num_workers": 1}
_ATARI = {"preset": "atari", "seeds": 1}
_TICTACTOE = "pettingzoo.classic.tictactoe_v3:env"
_FEW_LOSSES = {"loss_as_player_1": (0, 0.01), "loss_as_player_2": (0, 0.03)}
_MANY_WINS = {"win_as_player_1": (0.9, 1), "win_as_player_2": (0.75, 1)}

ROWS = [
    Row("PPO", "Hopper-v5", 1_000_000, 2000, 2400),
    Row("PPO", "HalfCheetah-v5", 1_000_000, 1500, 4000),
    Row("PPO", "Walker2d-v5", 1_000_000, 2000, 3500),
    Row("PPO", "Pendulum-v1", 300_000, -200, -160),
    Row("PPO", "LunarLander-v3", 500_000, 200, 260),
    Row("PPO", "MiniGrid-DoorKey-6x6-v0", 500_000, 0.9, 0.95),
    Row("PPO", "popgym-RepeatPreviousEasy-v0", 1_000_000, 0.9, 0.99, {"model": {"use_lstm": True}}),
    Row("PPO", "MinAtar/Breakout-v1", 2_000_000, 9, 20),
    Row("PPO", "MinAtar/Asterix-v1", 5_000_000, 10, 22),
    Row("IMPALA", "LunarLander-v3", 3_000_000, 200),
    Row("IMPALA", "Pendulum-v1", 2_000_000, -250),
    Row("DQN", "LunarLander-v3", 300_000, 200, 250),
    Row("DQN", "MinAtar/Breakout-v1", 1_000_000, 9, 15),
    Row("DQN", "MinAtar/Asterix-v1", 1_000_000, 5, 10),
    Row("DQN", "MinAtar/Freeway-v1", 1_000_000, 40, 50),
    Row("PQN", "MinAtar/Breakout-v1", 5_000_000, 10, 20),
    Row("PQN", "MinAtar/Asterix-v1", 5_000_000, 17, 39),
    Row("PQN", "MinAtar/Freeway-v1", 5_000_000, 50, 57),
    Row(PEER, "CartPole-v1", 50_000, seeds=10),
    Row("DQN", "CartPole-v1", 50_000, 0.9, 1, PEERS_DQN, seeds=10, against=f"{PEER}-CartPole-v1"),
    # These three musts are nine tenths of the median of seeds 0 to 2 in the rows labelled 2018.
    # HalfCheetah has five seeds: the two methods lie closer there than one's own runs do.
    Row("SAC", "HalfCheetah-v5", 100_000, 5963, 8100, seeds=5, **_BODY),
    Row("SAC", "Hopper-v5", 100_000, 1847, 2800, **_BODY),
    Row("SAC", "Walker2d-v5", 100_000, 1205, 3900, **_BODY),
    Row("SAC", "HalfCheetah-v5", 50_000, 5500, 6700, **_EFFICIENT),
    Row("SAC", "Hopper-v5", 50_000, 1400, 3200, **_EFFICIENT),
    Row("SAC", "Walker2d-v5", 50_000, 1100, 2600, **_EFFICIENT),
    Row("SAC", "HalfCheetah-v5", 100_000, seeds=5, **_PLAIN),
    *(Row("SAC", f"{x}-v5", 100_000, **_PLAIN) for x in ("Hopper", "Walker2d")),
    Row("SAC", "Pendulum-v1", 15_000, -180, -150, _TEN_EPISODES),
    Row("TD3", "HalfCheetah-v5", 100_000, 3000, 4500, _TEN_EPISODES),
    *(
        row
        for label, settings in _BFLOAT16.items()
        for row in (
            Row("PPO", "Hopper-v5", 1_000_000, 2000, 2400, settings, label=label),
            Row("IMPALA", "LunarLander-v3", 3_000_000, 200, None, settings, label=label),
            Row("DQN", "LunarLander-v3", 300_000, 200, 250, settings, label=label),
            Row(
                "SAC", "Pendulum-v1", 15_000, -180, -150, settings | _PLAIN["settings"], label=label
            ),
        )
    ),
    Row("R2D2", "CartPole-v1", 300_000, 300, 475, _POSITIONS, label="positions"),
    Row("DQN", "CartPole-v1", 300_000, settings=_POSITIONS, label="positions"),
    Row("R2D2", "popgym-RepeatPreviousEasy-v0", 500_000, 0.9, 0.99, _JAX),
    Row("SAC", "Pendulum-v1", 60_000, -300, -200, _POSITIONS_LSTM, label="positions"),
    *(
        Row("DQN", f"MinAtar/{x}-v1", 1_000_000, 1, 1.5, against=f"DQN-MinAtar-{x}-v1", **_RAINBOW)
        for x in ("Breakout", "Asterix")
    ),
    Row("IMPALA", "LunarLander-v3", 3_000_000, **_TO_200),
    Row(
        "APPO",
        "LunarLander-v3",
        3_000_000,
        0.6,
        0.3,
        against="IMPALA-LunarLander-v3-to-200",
        **_TO_200,
    ),
    Row("APPO", "Hopper-v5", 1_000_000, 1500, 3073, {"num_workers": 2}),
    Row("MARWIL", "CartPole-v1", 1_000_000, 300, 475, label="mixed"),
    Row("BC", "CartPole-v1", 1_000_000, label="mixed"),
    Row(
        "DQN",
        "ALE/Pong-v5",
        1_000_000,
        1_000_000,
        500_000,
        _NOT_STICKY,
        seeds=2,
        preset="atari",
        until=18,
        killed_at=180_000,
    ),
    Row("DQN", "ALE/Breakout-v5", 1_000_000, 15, 40, _NOT_STICKY, **_ATARI),
    Row("PPO", "ALE/Pong-v5", 2_000_000, 0, 18, _NOT_STICKY, enough=18, **_ATARI),
    Row("IMPALA", "ALE/Pong-v5", 5_000_000, 0, 18, _ONE_WORKER, enough=18, **_ATARI),
    Row("PPO", "mpe2.simple_speaker_listener_v4:parallel_env", 1_000_000, -17.5, -15),
    Row("PPO", "mpe2.simple_spread_v4:parallel_env", 3_000_000, -32.7, -28),
    Row("PPO", "mpe2.simple_speaker_listener_v4:parallel_env", 1_000_000, -22, -15, **_TEAM),
    Row("PPO", "mpe2.simple_spread_v4:parallel_env", 3_000_000, -45, -28, **_TEAM),
    Row("PPO", _TICTACTOE, 1_000_000, settings=_SELF_PLAY, ranges=_FEW_LOSSES),
    Row("DQN", _TICTACTOE, 1_000_000, settings=_SELF_PLAY, ranges=_MANY_WINS),
    Row("PPO", "pettingzoo.classic.connect_four_v3:env", 2_000_000, 0.95, 0.99, _SELF_PLAY),
]
