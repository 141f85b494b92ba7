"""What to tell people whose settings were written for RLlib."""

from typing import Any

_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "batch_mode": ("truncate_episodes",),
    "vtrace": (True,),
    "use_gae": (True,),
    "use_critic": (True,),
    "clip_actions": (True,),
    "explore": (True,),
    "noisy": (False,),
    "num_atoms": (1,),
    "evaluation_duration_unit": ("episodes",),
    "evaluation_config": ({}, {"explore": False}),
}
"""Values that ask for just what rlcore always does."""

_ADVICE = {
    "batch_mode": "fragments have a fixed length; set rollout_fragment_length.",
    "vtrace": "V-trace is always on; vtrace_clip_rho_threshold tunes it.",
    "use_gae use_critic": "GAE is always on; lambda 1 gives plain discounted returns.",
    "clip_actions": "Box actions always stay within their bounds; see normalize_actions.",
    "explore": "training always explores; see exploration_config.",
    "noisy sigma0": "there are no noisy layers; explore with exploration_config.",
    "num_atoms v_min v_max": "there is no distributional Q-learning; remove it.",
    "evaluation_duration_unit": "evaluation_duration counts episodes.",
    "evaluation_config": "evaluation is greedy, on the training environment's settings; for "
    "another environment use `rlcore evaluate --env`.",
    "evaluation_parallel_to_training": "set evaluation_num_workers to spread evaluation out.",
    "horizon soft_horizon no_done_at_end": "limit episodes with env_config.max_episode_steps or "
    "Gymnasium's TimeLimit.",
    "use_pytorch": "set framework to torch.",
    "eager eager_tracing": "set framework to tf (traced) or tfe (eager).",
    "log_level": "set the level of Python's 'rlcore' logger.",
    "monitor record_env render_env": "use `rlcore evaluate --video`.",
    "output output_compress_columns": "use `rlcore record`.",
    "input input_evaluation": "only BC reads datasets; remove it.",
    "multiagent": "training is single-agent; remove it.",
    "preprocessor_pref": "Atari always has the standard preprocessing; for other images set "
    "model.dim and model.grayscale.",
    "ignore_worker_failures recreate_failed_workers restart_failed_env_runners": "failed workers "
    "are always replaced; see max_worker_restarts.",
    "num_data_loader_buffers": "set num_multi_gpu_tower_stacks.",
    "minibatch_buffer_size": "set num_sgd_iter to reuse a batch.",
    "replay_proportion replay_buffer_num_slots": "set num_sgd_iter to reuse a batch.",
    "learner_queue_timeout": "set sample_timeout_s.",
    "num_cpus_for_driver": "set num_learner_threads.",
    "simple_optimizer": "one code path serves any number of devices; remove it.",
    "remote_worker_envs sample_async": "raise num_workers, or return an AsyncVectorEnv from env.",
    "synchronize_filters": "observation statistics are always merged; remove it.",
    "shuffle_sequences": "minibatches are always shuffled; remove it.",
    "local_dir storage_path": "give the run folder with --out.",
    "num_samples": "sweep over seeds, with seed: {grid_search: [0, 1, 2]}.",
    "restore": "use `rlcore resume`, or initial_weights.",
    "resources_per_trial": "it follows from num_workers, num_cpus_per_worker and num_gpus.",
    "enable_connectors _disable_preprocessor_api _disable_execution_plan_api _enable_learner_api "
    "_enable_rl_module_api _enable_new_api_stack enable_rl_module_and_learner "
    "enable_env_runner_and_connector_v2": "there is one code path; remove it.",
    "max_sample_requests_in_flight_per_worker max_requests_in_flight_per_sampler_worker": "set "
    "max_requests_in_flight_per_worker.",
    "schedule_max_timesteps exploration_fraction exploration_final_eps": "set epsilon_timesteps "
    "and final_epsilon in exploration_config.",
    "vf_share_layers": "set model.vf_share_layers.",
    "model.framestack model.num_framestacks": "Atari stacks env_config.stack_num frames; "
    "elsewhere use Gymnasium's FrameStackObservation.",
    "model.lstm_use_prev_action_reward": "set model.lstm_use_prev_action and "
    "model.lstm_use_prev_reward.",
    "model.use_attention": "set model.use_lstm, or bring a model.custom_model with memory.",
    "model.conv_activation": "convolutions use ReLU; bring a model.custom_model for another.",
    "model.post_fcnet_hiddens model.post_fcnet_activation": "set model.conv_features.",
    "model.custom_options": "set model.custom_model_config.",
    "model.custom_preprocessor": "wrap the environment in a Gymnasium ObservationWrapper.",
    "model.custom_action_dist": "give an algorithm variant its own `distribution`.",
    "model.no_final_linear": "bring a model.custom_model that returns outputs and a value.",
}


def without_neutral_keys(layer: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in layer.items()
        if not any(type(value) is type(same) and value == same for same in _NEUTRAL.get(key, ()))
    }


def advice_for(key: str) -> str | None:
    """What to use in place of an RLlib key."""
    return next((advice for keys, advice in _ADVICE.items() if key in keys.split()), None)
