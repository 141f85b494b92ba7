"""What the core itself offers, through the same hooks as any plugin."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_backends() -> dict[str, str]:
    return {"numpy": "rlcore._builtin.numpy_backend:NumpyBackend"}


@hookimpl
def rlcore_parts() -> dict[str, str]:
    names = "Encoder", "Convolutions", "Residual", "Lstm"
    return {x.lower(): f"rlcore._builtin.parts:{x}" for x in names} | {"mlp": "rlcore.api:Mlp"}


@hookimpl
def rlcore_explorations() -> dict[str, str]:
    names = "StochasticSampling EpsilonGreedy PerWorkerEpsilonGreedy SoftQ GaussianNoise"
    return {name: f"rlcore.api:{name}" for name in names.split()}


@hookimpl
def rlcore_optimizers() -> dict[str, str]:
    kinds = "SyncSamples AsyncSamples SyncReplay AsyncReplay AsyncGradients"
    return {f"{kind}Optimizer": f"rlcore.api:{kind}Optimizer" for kind in kinds.split()}


@hookimpl
def rlcore_worker_sets() -> dict[str, str]:
    return {"RolloutWorkerSet": "rlcore.api:RolloutWorkerSet"}


@hookimpl
def rlcore_addons() -> dict[str, str]:
    return {
        "curriculum": "rlcore._training.curriculum:Levels",
        "warnings": "rlcore._training.health:Health",
    }


@hookimpl
def rlcore_environments() -> dict[str, str]:
    roads = "highway merge roundabout parking intersection racetrack two-way u-turn exit"
    patterns = {
        "ATARI": ["ALE/*", "*NoFrameskip-*"],
        "HIGHWAY": [f"{road}-*" for road in [*roads.split(), "lane-keeping", "random-road"]],
        "MINATAR": ["MinAtar/*"],
        "MINIGRID": ["MiniGrid-*", "BabyAI-*"],
        "POPGYM": ["popgym-*"],
    }
    return {x: f"rlcore._builtin.families:{name}" for name, ids in patterns.items() for x in ids}


@hookimpl
def rlcore_trackers() -> dict[str, str]:
    return {
        "jsonl": "rlcore._format.logs:JsonLines",
        "csv": "rlcore._format.logs:Table",
        "tensorboard": "rlcore._format.logs:TensorBoard",
    }


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {
        "train": "rlcore._cli.train:train",
        "resume": "rlcore._cli.train:resume",
        "evaluate": "rlcore._cli.evaluate:evaluate",
        "config": "rlcore._cli.listings:config",
        "plugins": "rlcore._cli.listings:plugins",
        "new-plugin": "rlcore._cli.new_plugin:new_plugin",
    }
