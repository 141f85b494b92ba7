"""A testing kit for plugins: small environments with known answers, and ready checks.

It also gives pytest two fixtures. A test that takes `backend` runs once for each installed backend,
and one that takes `framework` runs for those that have convolutions.
"""

from typing import TYPE_CHECKING

from rlcore._lazy import lazy_exports

if TYPE_CHECKING:
    from rlcore.testing._checks import (
        check_backend_parity,
        check_learning,
        check_shard_equivalence,
        check_single_actions,
        first_batches,
    )
    from rlcore.testing._conformance import check_backend_conformance
    from rlcore.testing._envs import ConstantEnv, CueEnv, MaskedEnv, MatchEnv, PixelEnv, RandomEnv
    from rlcore.testing._faults import actor_pid, killing
    from rlcore.testing._pytest_plugin import installed_backends
    from rlcore.testing._reference import REFERENCE
    from rlcore.testing._units import check_units
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "ConstantEnv": "._envs",
            "CueEnv": "._envs",
            "MaskedEnv": "._envs",
            "MatchEnv": "._envs",
            "PixelEnv": "._envs",
            "RandomEnv": "._envs",
            "check_backend_parity": "._checks",
            "check_learning": "._checks",
            "check_shard_equivalence": "._checks",
            "check_single_actions": "._checks",
            "check_units": "._units",
            "first_batches": "._checks",
            "check_backend_conformance": "._conformance",
            "REFERENCE": "._reference",
            "installed_backends": "._pytest_plugin",
            "actor_pid": "._faults",
            "killing": "._faults",
        },
    )

__all__ = [
    "REFERENCE",
    "ConstantEnv",
    "CueEnv",
    "MaskedEnv",
    "MatchEnv",
    "PixelEnv",
    "RandomEnv",
    "actor_pid",
    "check_backend_conformance",
    "check_backend_parity",
    "check_learning",
    "check_shard_equivalence",
    "check_single_actions",
    "check_units",
    "first_batches",
    "installed_backends",
    "killing",
]
