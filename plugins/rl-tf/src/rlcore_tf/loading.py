"""Import TensorFlow quietly. One that the program has imported already stays as it is."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rlcore import ConfigError

_EARLY_LOG = re.compile(rb"[IWE]0000 |WARNING: All log messages before absl")
"""What TensorFlow writes before its logging starts, whatever the level."""
_KERAS_ENTRY = "keras.src.optimizers"


@contextmanager
def _without_early_log() -> Iterator[None]:
    """Hold back the process's standard error, and then pass on all but those lines."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not _EARLY_LOG.match(line))


@contextmanager
def _with_onednn() -> Iterator[None]:
    """TensorFlow leaves its fast convolutions off on many processors. It asks once, on import."""
    chosen = "TF_ENABLE_ONEDNN_OPTS" in os.environ
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    try:
        yield
    finally:
        if not chosen:
            del os.environ["TF_ENABLE_ONEDNN_OPTS"]


@contextmanager
def _without_keras() -> Iterator[None]:
    """TensorFlow imports Keras if it can. That takes seconds, and only custom models need it."""
    if "keras" in sys.modules:
        yield
        return
    sys.modules[_KERAS_ENTRY] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_KERAS_ENTRY]


def _load() -> Any:
    if "tensorflow" in sys.modules:
        return import_module("tensorflow")
    if find_spec("tensorflow") is None:
        raise ConfigError("TensorFlow is missing: pip install './plugins/rl-tf[tensorflow]'")
    with _with_onednn(), _without_keras():
        if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2") == "0":
            return import_module("tensorflow")
        with _without_early_log():
            return import_module("tensorflow")


tf = _load()
