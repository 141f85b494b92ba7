"""What RLlib calls by another name: settings, algorithms, buffers and results."""

import re
from collections.abc import Collection
from typing import Any

from rlcore.tools import Dialect
from rlcore_rllib.foreign import FOREIGN, RETIRED

_GROUP = "replay_buffer_config"
_GROUP_KEYS = {
    "capacity": "buffer_size",
    "learning_starts": "learning_starts",
    "min_size_for_sampling": "learning_starts",
    "prioritized_replay": "prioritized_replay",
    "prioritized_replay_alpha": "prioritized_replay_alpha",
    "prioritized_replay_beta": "prioritized_replay_beta",
    "prioritized_replay_eps": "prioritized_replay_eps",
    "replay_burn_in": "burn_in",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta",
    "worker_side_prioritization": "worker_side_prioritization",
}
_TYPES = {
    f"{agents}{kind}{unit}ReplayBuffer": bool(kind)
    for agents in ("", "MultiAgent")
    for kind in ("", "Prioritized")
    for unit in ("", "Episode")
}
"""RLlib's buffer classes, and whether each is prioritized."""
RENAMED = {
    "min_time_s_per_reporting": "min_iter_time_s",
    "min_sample_timesteps_per_reporting": "timesteps_per_iteration",
    "evaluation_num_env_runners": "evaluation_num_workers",
    "num_cpus_per_env_runner": "num_cpus_per_worker",
    "num_gpus_per_env_runner": "num_gpus_per_worker",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_worker",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_worker",
    "max_requests_in_flight_per_env_runner": "max_requests_in_flight_per_worker",
    "num_data_loader_buffers": "num_multi_gpu_tower_stacks",
    "grad_norm_clipping": "grad_clip",
    "_fake_sampler": "fake_sampler",
    "vf_share_layers": "model.vf_share_layers",
    "policies": "multiagent.policies",
    "policy_mapping_fn": "multiagent.policy_mapping_fn",
    "policies_to_train": "multiagent.policies_to_train",
    "count_steps_by": "multiagent.count_steps_by",
    "model.custom_options": "model.custom_model_config",
    "num_steps_sampled_before_learning_starts": "learning_starts",
    "replay_burn_in": "burn_in",
    **{f"{_GROUP}.{key}": setting for key, setting in _GROUP_KEYS.items()},
    "checkpoint_config.checkpoint_frequency": "checkpoint_freq",
    "checkpoint_config.num_to_keep": "keep_checkpoints_num",
}
_RESULT_KEYS = {
    "num_env_steps_sampled": "timesteps_total",
    "num_agent_steps_sampled": "agent_timesteps_total",
    "num_env_steps_trained": "info/num_steps_trained",
    "num_episodes_lifetime": "episodes_total",
    "num_env_steps_sampled_lifetime": "timesteps_total",
    "num_env_steps_trained_lifetime": "info/num_steps_trained",
}


class RLlib(Dialect):
    spellings = RENAMED
    algorithms = {"APEX_DQN": "APEX", "APEXDQN": "APEX"}
    advice = {key: row.advice for key, row in FOREIGN.items()}
    unset = (RETIRED,)

    def is_idle(self, key: str, value: Any, own: Collection[str]) -> bool:
        row = FOREIGN[key]
        return row.is_idle(value) and row.beside in (None, *own) and row.unless not in own

    def translate(self, layer: dict[str, Any], own: Collection[str]) -> dict[str, Any]:
        """A buffer's class says whether replay is prioritized. Any other class is refused."""
        group = layer.get(_GROUP)
        if "prioritized_replay" in own and isinstance(group, dict) and "type" in group:
            kind = group["type"]
            name = getattr(kind, "__name__", str(kind)).rpartition(".")[2].removesuffix("'>")
            prioritized = _TYPES.get(name)
            if name in _TYPES and group.get("prioritized_replay", RETIRED) in (
                RETIRED,
                prioritized,
            ):
                rest = {key: value for key, value in group.items() if key != "type"}
                return layer | {_GROUP: rest | {"prioritized_replay": prioritized}}
        return layer

    def result_key(self, key: str) -> str:
        key = re.sub(r"^(evaluation/)?(sampler_results|env_runners)/", r"\1", key)
        return _RESULT_KEYS.get(key, key.replace("episode_return_", "episode_reward_"))
