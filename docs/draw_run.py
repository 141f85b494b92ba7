"""Train the README's example, and save its live view as images/run.svg."""

import io
import re
from pathlib import Path

from rich.console import Console

from rlcore._training.plan import Plan
from rlcore._training.run import Run
from rlcore._views.live import render

if __name__ == "__main__":
    config = {
        "env": "CartPole-v1",
        "framework": "numpy",
        "seed": 0,
        "timesteps_per_iteration": 1000,
    }
    with Run(Plan("IMPALA", [config], {"episode_reward_mean": 450})) as run:
        progress = run.progress()
        run.train(progress.add)
    console = Console(file=io.StringIO(), record=True, width=92, force_terminal=True)
    console.print(render(progress, console.width, ascii_only=False))
    svg = console.export_svg(title="rlcore train IMPALA --env CartPole-v1", unique_id="run")
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # It would fetch them.
    (Path(__file__).with_name("images") / "run.svg").write_text(svg, encoding="utf-8")
