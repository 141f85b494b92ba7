from rlcore.testing._answers import (
    KNOWN_ANSWERS as KNOWN_ANSWERS,
    check_known_answer as check_known_answer,
)
from rlcore.testing._checks import (
    check_backend_parity as check_backend_parity,
    check_learning as check_learning,
    check_shard_equivalence as check_shard_equivalence,
    check_single_actions as check_single_actions,
    first_batches as first_batches,
)
from rlcore.testing._conformance import check_backend_conformance as check_backend_conformance
from rlcore.testing._envs import (
    ConstantEnv as ConstantEnv,
    CueEnv as CueEnv,
    MaskedEnv as MaskedEnv,
    MatchEnv as MatchEnv,
    PixelEnv as PixelEnv,
    RandomEnv as RandomEnv,
)
from rlcore.testing._faults import actor_pid as actor_pid, killing as killing
from rlcore.testing._pytest_plugin import installed_backends as installed_backends
from rlcore.testing._reference import REFERENCE as REFERENCE
from rlcore.testing._units import check_units as check_units

__all__: list[str]
