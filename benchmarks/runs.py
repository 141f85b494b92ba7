"""What the work around a run costs: a second seed, and a long history.

    python benchmarks/runs.py

Each figure is for the whole command, and each ratio is of commands made back to back.
"""

import json
import tempfile
from pathlib import Path

from speed import in_turn, report, timed

from rlcore._format.logs import JsonLines, Table
from rlcore.api import TrackerContext

RLCORE = ["-m", "rlcore"]
TRAIN = [*RLCORE, *"train PPO --env CartPole-v1 --json".split()]
LONG, SHORT = 100_000, 100


def second_seed(framework):
    def train(*flags):
        work = [*TRAIN, f"--framework={framework}", "--stop=timesteps_total=100000", *flags]
        return lambda seed: timed([*work, f"--seed={seed}"], one_thread=False)

    two, one = in_turn(range(5), train("--seeds=2"), train())
    report(f"Two seeds against one run, on {framework}", two, one, "seconds", "s")


def long_run(folder, count):
    """A real run of one iteration, whose logs and checkpoint then say that it had `count`."""
    timed([*TRAIN, "--framework=numpy", "--stop=training_iteration=1", f"--out={folder}"])
    first = json.loads((folder / "result.jsonl").read_text())
    steps = first["timesteps_total"]
    logs = [kind(TrackerContext("", "", {}, None, folder, 1, steps)) for kind in (JsonLines, Table)]
    for i in range(2, count + 1):
        counts = {"training_iteration": i, "timesteps_total": steps * i, "time_total_s": i}
        for log in logs:
            log.log([first | counts])
    manifest = max(folder.glob("checkpoints/*/checkpoint.json"))
    data = json.loads(manifest.read_text())
    data["trainer"] |= {"iteration": count, "timestep": steps * count}
    manifest.write_text(json.dumps(data))


def history(root):
    def resume(count):
        line = [*RLCORE, "resume", str(root / str(count)), "--json"]
        return lambda turn: timed([*line, f"--stop=training_iteration={count + turn + 1}"])

    def plot(count):
        return lambda _: timed([*RLCORE, "plot", str(root / str(count)), "--out=curve.png"])

    for count in (LONG, SHORT):
        long_run(root / str(count), count)
    for command in (resume, plot):
        runs = in_turn(range(3), command(LONG), command(SHORT))
        report(f"{command.__name__} with {LONG:,} results against {SHORT}", *runs, "seconds", "s")
        report("  its memory", *runs, "megabytes", "MB")


if __name__ == "__main__":
    for name in ("numpy", "torch"):
        second_seed(name)
    with tempfile.TemporaryDirectory() as place:
        history(Path(place))
