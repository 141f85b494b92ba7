"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_environments() -> dict[str, str]:
    return dict.fromkeys(("gymnax/*", "jumanji/*"), "rlcore_jax_envs.families:named")


@hookimpl
def rlcore_adapters() -> dict[str, str]:
    return {
        "gymnax": "rlcore_jax_envs.from_gymnax:adapt",
        "jumanji": "rlcore_jax_envs.from_jumanji:adapt",
    }


@hookimpl
def rlcore_sources() -> dict[str, str]:
    return {"rlcore_jax_envs": "rlcore_jax_envs.sampler:CompiledSampler"}
