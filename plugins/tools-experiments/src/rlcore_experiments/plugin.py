"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {name: f"rlcore_experiments.results.{name}:{name}" for name in ("compare", "plot")}


@hookimpl
def rlcore_extensions() -> dict[str, str]:
    return {
        "train.seeds": "rlcore_experiments.extensions:train_seeds",
        "train.sweep": "rlcore_experiments.extensions:train_sweep",
        "resume.seeds": "rlcore_experiments.extensions:resume_seeds",
        "evaluate.each_seed": "rlcore_experiments.extensions:evaluate_seeds",
        "rlcore.tune": "rlcore_experiments.tune",
    }


@hookimpl
def rlcore_trackers() -> dict[str, str]:
    return {
        "mlflow": "rlcore_experiments.trackers.mlflow:Mlflow",
        "wandb": "rlcore_experiments.trackers.wandb:Wandb",
    }
