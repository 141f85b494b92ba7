"""Environments written in JAX, for rlcore. The two names are for adapting another library's."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlcore_jax_envs.vector import Functions, JaxVectorEnv

__all__ = ["Functions", "JaxVectorEnv"]


def __getattr__(name: str) -> Any:
    """Lazily, since every run imports the plugin and few need JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rlcore_jax_envs import vector

    return getattr(vector, name)
