"""Whether a user's class or function takes the options that the settings hold for it."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rlcore._base.errors import suggest


def signature_of(target: Callable[..., Any]) -> inspect.Signature:
    """Its annotations are not evaluated: they may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(target, annotation_format=Format.FORWARDREF)
    return inspect.signature(target)


def binding_problem(
    signature: inspect.Signature, options: Mapping[Any, Any], positional: int = 0
) -> str | None:
    """Why a call with `positional` arguments and then `options` would fail, if it would."""
    try:
        signature.bind(*[None] * positional, **options)
    except TypeError as error:
        names = list(signature.parameters)
        unknown = [str(key) for key in options if key not in names]
        kinds = [each.kind for each in signature.parameters.values()]
        if not unknown or inspect.Parameter.VAR_KEYWORD in kinds:
            return f"{error}."
        hint = suggest(unknown[0], names) if len(unknown) == 1 else ""
        taken = ", ".join(names[positional:]) or "none"
        return f"{error}.{hint} Remove or rename {', '.join(unknown)}. Its options: {taken}."
    return None
