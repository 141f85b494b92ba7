"""What `rlcore train` and `rlcore resume` were asked to do, and how they do it on their own."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from rlcore._actors import runtime
from rlcore._cli import next_steps, reports
from rlcore._cli.options import Emit
from rlcore._format.checkpoint import SEEDS, open_checkpoint
from rlcore._training.plan import Plan
from rlcore._training.run import Run
from rlcore._views.display import display
from rlcore._views.progress import Progress, Show


@dataclass(frozen=True)
class Launch:
    """The request that an extension of `train` or `resume` is given."""

    plan: Plan
    address: str | None = None
    """Of the Ray cluster to join."""
    emit: Emit = None
    """With --json, what prints a value as one line."""

    def _prepared(self) -> Run:
        plan = self.plan
        has_settings = plan.algorithm or plan.like
        if plan.resume and plan.out and (not has_settings or (plan.out / SEEDS).exists()):
            open_checkpoint(plan.out)  # Refuses a wrong path before the run makes a folder there.
        if self.address:
            runtime.init(address=self.address)
        return Run(plan)

    def run(self) -> None:
        """Train as the plain command does: show the progress, and say what to type next."""
        # Importing a framework makes a million objects, none of them garbage.
        gc.disable()
        try:
            with self._prepared() as run:
                gc.freeze()
                gc.enable()
                try:
                    if not run.stop.limits:
                        print("No --stop was given: Ctrl-C saves the run and ends it.")
                    with nullcontext(self.emit) if self.emit else display(run.progress()) as show:
                        key = run.train(show)
                except (KeyboardInterrupt, SystemExit):
                    next_steps.say_interrupted(run)
                    raise
                except Exception:
                    next_steps.say_failed(run)
                    raise
                assert key is not None
                next_steps.say_reached(run, key)
        finally:
            gc.enable()

    def run_quietly(self, on_start: Callable[[Progress], None], on_result: Show) -> None:
        """Train and print only warnings, as in a launcher's child. SIGTERM saves the run."""
        reports.shorten_warnings()
        with self._prepared() as run:
            on_start(run.progress())
            run.train(on_result)
