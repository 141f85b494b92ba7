"""Every check of a new run that needs no environment, no worker and no framework."""

from collections.abc import Mapping
from typing import Any

from rlcore._blueprint import resolve_blueprint
from rlcore._settings.base import Settings
from rlcore._settings.layers import merged
from rlcore._settings.problems import Problems
from rlcore._settings.validation import examined
from rlcore._training.stop import Stop
from rlcore.interfaces.algorithm import Algorithm


def checked_settings(
    algorithm: Algorithm, stop: Mapping[str, Any] | None, *layers: Mapping[str, Any] | None
) -> Settings:
    """The settings, or one error with all that is wrong in them, their names and the stop."""
    problems = Problems()
    settings = examined(
        algorithm.settings, merged(algorithm.settings, [algorithm.base_layer(), *layers]), problems
    )
    with problems.noted():
        # Choosing among the installed frameworks would import one.
        named = settings.model_copy(update={"framework": settings.framework or "numpy"})
        resolve_blueprint(algorithm, named, training=True)
    with problems.noted():
        Stop(stop, settings, algorithm)
    problems.refuse()
    return settings
