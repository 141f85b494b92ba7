"""Ray Tune, with every installed algorithm as a trainable. A plugin's module takes this place."""

import sys

from rlcore._base.errors import ConfigError
from rlcore._plugins import host

try:
    sys.modules[__name__] = host.require("extension", __name__, __name__).load()
except ConfigError as error:
    raise ImportError(str(error)) from error.__cause__
