"""The manual's pictures of the scores of benchmarks/learning.py."""

from pathlib import Path

import numpy as np
from learning_rows import POINTS, ROWS
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def plot_pages(scores):
    """One picture for each algorithm's page."""
    pages = {"ppo": ["PPO"], "impala": ["IMPALA"], "dqn": ["DQN"], "sac": ["SAC", "TD3"]}
    pages |= {"games": ["PPO", "DQN"], "r2d2": ["R2D2"], "appo": ["APPO"], "pqn": ["PQN"]}
    for page, algorithms in pages.items():
        rows = [row for row in ROWS if row.algorithm in algorithms and not row.until]
        rows = [row for row in rows if scores.of(row.name) and not row.is_atari]
        rows = [row for row in rows if "precision" not in row.settings]
        rows = [row for row in rows if row.is_game == (page == "games")]
        if not rows:
            continue
        across = 3 if page == "games" else min(len(rows), 4)
        down = -(-len(rows) // across)
        figure = Figure((3 * across, 2.4 * down), layout="constrained")
        for index, row in enumerate(rows, 1):
            axes = figure.add_subplot(down, across, index)
            steps = [row.steps * point / POINTS for point in range(1, POINTS + 1)]
            for run in scores.of(row.name):
                axes.plot(steps, run["curve"], color="C0", alpha=0.7, linewidth=1.2)
            axes.set_title(f"{row.algorithm}, {row.task} {row.label}", fontsize=9)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.tick_params(labelsize=8)
            axes.grid(alpha=0.3)
        figure.supxlabel("Steps; one line for each seed", fontsize=9)
        figure.supylabel("Mean return" + ", or rating" * (page == "games"), fontsize=9)
        figure.savefig(IMAGES / f"{page}-scores.png", dpi=80)


def plot_choice(scores):
    """The algorithms side by side on grids and on bodies, against steps and against minutes."""
    families = {
        "grids": [f"MinAtar/{x}-v1" for x in ("Asterix", "Breakout", "Freeway")],
        "bodies": [f"{x}-v5" for x in ("HalfCheetah", "Hopper", "Walker2d")],
    }
    shares = np.arange(1, POINTS + 1) / POINTS
    for family, tasks in families.items():
        rows = [row for row in ROWS if row.env in tasks and scores.of(row.name)]
        rows = [row for row in rows if row.label in ("", row.preset)]
        rows = [row for row in rows if not row.settings.get("num_workers")]
        names = [f"{row.algorithm} {row.label}".strip() for row in rows]
        figure = Figure((9, 5.2), layout="constrained")
        panels, lines = figure.subplots(2, len(tasks), sharey="col"), {}
        for row, name in zip(rows, names, strict=True):
            runs, (by_steps, by_minutes) = scores.of(row.name), panels[:, tasks.index(row.env)]
            curve = np.median(np.array([run["curve"] for run in runs], float), axis=0)
            minutes = np.median([run["seconds"] for run in runs]) / 60
            color = f"C{sorted(set(names)).index(name)}"
            (lines[name],) = by_steps.plot(row.steps * shares, curve, color=color)
            by_minutes.plot(minutes * shares, curve, color=color)
            by_steps.set(title=row.env, xlabel="Steps", xscale="log")
            by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
            by_minutes.set(xlabel="Minutes on one core")
        for axes in panels.flat:
            axes.grid(alpha=0.3)
        figure.supylabel("Mean return in training")
        figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
        figure.savefig(IMAGES / f"choice-{family}.png", dpi=80)


def plot_atari(scores):
    """Each game against steps, and against minutes."""
    rows = [row for row in ROWS if row.is_atari]
    games = list(dict.fromkeys(row.env for row in rows))
    algorithms = list(dict.fromkeys(row.algorithm for row in rows))
    figure = Figure((8, 2.6 * len(games)), layout="constrained")
    panels = figure.subplots(len(games), 2, sharey="row", squeeze=False)
    for game, (by_steps, by_minutes) in zip(games, panels, strict=True):
        for row in (row for row in rows if row.env == game):
            for run in scores.of(row.name):
                steps, seconds, means = zip(*run["curve"], strict=True)
                style = {"color": f"C{algorithms.index(row.algorithm)}"}
                by_steps.plot(steps, means, label=None if run["seed"] else row.algorithm, **style)
                by_minutes.plot([x / 60 for x in seconds], means, **style)
        by_steps.set(xlabel="Steps", ylabel=game)
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_steps.legend(fontsize=8)
        by_minutes.set(xlabel="Minutes")
        for axes in (by_steps, by_minutes):
            axes.grid(alpha=0.3)
    figure.savefig(IMAGES / "atari-scores.png", dpi=80)
