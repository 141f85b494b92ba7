"""The packages of environments whose ids work with no import."""

from rlcore.api import EnvFamily

ATARI = EnvFamily("ale_py", "ale-py", " Add it from rlcore's checkout: pip install './core[atari]'")
HIGHWAY = EnvFamily("highway_env", "highway-env")
MINATAR = EnvFamily("minatar.gym:register_envs", "minatar")
MINIGRID = EnvFamily("minigrid", "minigrid")
POPGYM = EnvFamily("popgym", "popgym")
