"""RLlib's keys that rlcore has no setting for, and what to do about each."""

from typing import Any, NamedTuple

RETIRED = -1
"""What RLlib's defaults hold under a key that another has replaced."""


class Foreign(NamedTuple):
    """Keys that rlcore has no setting for."""

    keys: str
    advice: str
    idle: tuple[Any, ...] = ()
    """Values that ask for just what rlcore does anyway. `...` stands for every value."""
    beside: str | None = None
    """They are idle only for an algorithm that has this setting."""
    unless: str | None = None
    """Or only for one that lacks this."""

    def is_idle(self, value: Any) -> bool:
        return any(x is ... or (type(value) is type(x) and value == x) for x in self.idle)


_OFF: tuple[Any, ...] = (None, False, 0, 0.0, [], {}, RETIRED)
_OWN_MACHINERY = "rlcore has no such part to adjust; remove it."
_EVALUATION = (
    "evaluation is greedy, with the training environment's settings; remove it, and for another "
    "environment use `rlcore evaluate --env`."
)
_REPLACED = "failed workers are replaced; remove it, or set max_worker_restarts to 0 instead."
_ATARI_IMAGES = (
    "ALE/ games take env_config.stack_num, img_height and img_width; elsewhere set model.dim and "
    "model.grayscale, or wrap the environment."
)

_FOREIGN = [
    # These refine a switch that is always off, and it is the switch that is refused.
    Foreign(
        "sigma0 v_min v_max softmax_temp replay_buffer_num_slots remote_env_batch_wait_ms _lr_vf "
        "output_compress_columns output_max_file_size output_config ope_split_batch_by_episode "
        "vf_coeff policy_map_capacity policy_map_cache multiagent.policy_map_capacity "
        "multiagent.policy_map_cache model.post_fcnet_activation "
        "model.attention_dim model.attention_head_dim model.attention_num_heads "
        "model.attention_num_transformer_units model.attention_memory_inference "
        "model.attention_memory_training model.attention_position_wise_mlp_dim "
        "model.attention_init_gru_gate_bias model.attention_use_n_prev_actions "
        "model.attention_use_n_prev_rewards",
        "",
        (...,),
    ),
    # Beside `config`.
    Foreign("num_samples", "repeat with seed: {grid_search: [0, 1, 2]} instead.", (1,)),
    Foreign("local_dir storage_path name", "give the run folder with --out instead.", (None,)),
    Foreign("upload_dir sync_config", "remove it, and copy the run folder yourself.", _OFF),
    Foreign("restore", "use `rlcore resume` or initial_weights, on rlcore's checkpoints.", _OFF),
    Foreign("max_failures", "remove it; --resume continues a run that failed.", (0,)),
    Foreign("verbose", "remove it; --json changes what is printed."),
    Foreign(
        "checkpoint_at_end checkpoint_config.checkpoint_at_end",
        "a run always saves when it ends; remove it.",
        (True,),
    ),
    Foreign(
        "checkpoint_score_attr checkpoint_config.checkpoint_score_attribute",
        "the checkpoint with the best mean return is kept; remove it.",
        ("episode_reward_mean", None),
    ),
    Foreign(
        "resources_per_trial custom_resources_per_worker memory memory_per_worker "
        "object_store_memory object_store_memory_per_worker",
        "a run reserves what num_workers, num_cpus_per_worker and num_gpus need; remove it.",
        _OFF,
    ),
    # Sampling.
    Foreign(
        "batch_mode",
        "fragments have a fixed length, rollout_fragment_length; remove it.",
        ("truncate_episodes",),
    ),
    Foreign(
        "horizon soft_horizon no_done_at_end",
        "limit a Gymnasium id with env_config.max_episode_steps instead, and your own "
        "environment with Gymnasium's TimeLimit.",
        _OFF,
    ),
    Foreign("clip_actions", "Box actions always stay within their bounds; remove it.", (True,)),
    Foreign("synchronize_filters", "observation statistics are always merged; remove it.", (True,)),
    Foreign("observation_space action_space", "the environment gives them; remove it.", (None,)),
    Foreign("env_task_fn", "use env_schedule, or workers.foreach_env in a callback.", (None,)),
    Foreign(
        "remote_worker_envs sample_async",
        "raise num_workers instead, or set vectorization_mode to async.",
        _OFF,
    ),
    Foreign("ignore_worker_failures recreate_failed_workers", _REPLACED, (True,)),
    Foreign("restart_failed_env_runners", _REPLACED, (True,)),
    Foreign("restart_failed_sub_environments", "the whole worker is replaced; remove it.", _OFF),
    Foreign("num_consecutive_worker_failures_tolerance", "set max_worker_restarts instead."),
    Foreign(
        "learner_queue_timeout collect_metrics_timeout metrics_episode_collection_timeout_s "
        "evaluation_sample_timeout_s sync_filters_on_rollout_workers_timeout_s "
        "timeout_s_sampler_manager timeout_s_aggregator_manager timeout_s_replay_manager",
        "sample_timeout_s is the one time-out; remove it.",
        (RETIRED,),
    ),
    Foreign("policies policy_mapping_fn policies_to_train count_steps_by", "", _OFF),
    Foreign(
        "observation_fn multiagent.observation_fn",
        "wrap the game instead; multiagent.central_critic shows the value everything.",
        _OFF,
    ),
    Foreign(
        "replay_mode multiagent.replay_mode replay_buffer_config.replay_mode",
        "each policy has a replay of its own; remove it.",
        ("independent", RETIRED),
    ),
    # Exploration.
    Foreign("explore", "training always explores, as exploration_config says; remove it.", (True,)),
    Foreign("noisy", "this algorithm has no noisy layers; remove it.", _OFF),
    Foreign("parameter_noise", "remove it, and explore with noisy or exploration_config.", _OFF),
    Foreign("soft_q", "set exploration_config to {type: SoftQ, temperature: 1.0} instead.", _OFF),
    Foreign(
        "per_worker_exploration",
        "set exploration_config.type instead, to PerWorkerEpsilonGreedy or EpsilonGreedy.",
        (RETIRED,),
    ),
    Foreign(
        "schedule_max_timesteps exploration_fraction exploration_final_eps",
        "remove it; EpsilonGreedy takes epsilon_timesteps and final_epsilon in exploration_config.",
        (RETIRED,),
    ),
    Foreign("categorical_distribution_temperature", "SoftQ has a temperature; remove it.", (1.0,)),
    # Learning.
    Foreign("num_cpus", "set num_workers or num_learner_threads instead."),
    Foreign("learning_rate", "set lr instead."),
    Foreign("vtrace", "an algorithm that has V-trace always uses it; remove it.", (True,)),
    Foreign("vtrace_drop_last_ts", "no step is ever dropped; remove it.", (False,)),
    Foreign(
        "use_gae use_critic",
        "remove it; where there is GAE, lambda 1 gives plain discounted returns.",
        (True,),
    ),
    Foreign("use_kl_loss", "remove it; kl_coeff 0 turns the penalty off.", (True,), "kl_coeff"),
    Foreign(
        "shuffle_sequences shuffle_batch_per_epoch",
        "minibatches are always shuffled; remove it.",
        (True,),
        "sgd_minibatch_size",
    ),
    Foreign("num_atoms", "this algorithm learns no distribution of returns; remove it.", (1,)),
    Foreign("beta", "this algorithm weighs all steps alike; remove it.", (0, 0.0)),
    Foreign(
        "bc_logstd_coeff", "the spread of actions has no loss of its own; remove it.", (0, 0.0)
    ),
    Foreign(
        "moving_average_sqd_adv_norm_start moving_average_sqd_adv_norm_update_rate",
        "the advantages' scale is learned, at scale_lr; remove it.",
        (...,),
        unless="beta",
    ),
    Foreign("grad_clip_by", "grad_clip limits the global norm; remove it.", ("global_norm",)),
    Foreign("minibatch_buffer_size", "set num_sgd_iter instead, to reuse a batch.", (1,)),
    Foreign(
        "minibatch_size", "an update takes all of train_batch_size; remove it.", ("auto", None)
    ),
    Foreign("replay_proportion replay_ratio", "set num_sgd_iter instead, to reuse a batch.", _OFF),
    Foreign("train_batch_size_per_learner", "set train_batch_size, the total, instead.", _OFF),
    Foreign(
        "gpu num_learners num_gpus_per_learner num_learner_workers num_gpus_per_learner_worker",
        "there is one learner; set num_gpus instead.",
        _OFF,
    ),
    Foreign(
        "num_cpus_for_driver num_cpus_for_local_worker num_cpus_for_main_process "
        "num_cpus_per_learner",
        "set num_learner_threads instead.",
        (1, "auto"),
    ),
    Foreign(
        "min_train_timesteps_per_iteration min_train_timesteps_per_reporting",
        "set timesteps_per_iteration instead.",
        _OFF,
    ),
    Foreign("min_sample_timesteps_per_reporting", "set timesteps_per_iteration instead.", (None,)),
    Foreign("use_pytorch", "set framework to torch or tf instead.", (RETIRED,)),
    Foreign("eager", "set framework to tfe instead.", _OFF),
    Foreign("eager_tracing", "remove it; framework tf is traced, and tfe is not.", (True,)),
    # Replay.
    Foreign(
        "replay_buffer_config replay_buffer_size learning_starts buffer_size prioritized_replay "
        "prioritized_replay_alpha prioritized_replay_beta prioritized_replay_eps",
        "this algorithm has no such buffer; remove it.",
        _OFF,
    ),
    Foreign(
        "replay_buffer_config.type",
        "give ReplayBuffer or PrioritizedReplayBuffer, and no prioritized_replay that "
        "contradicts it.",
    ),
    Foreign(
        "final_prioritized_replay_beta prioritized_replay_beta_annealing_timesteps "
        "beta_annealing_fraction",
        "prioritized_replay_beta stays constant; remove it.",
        (RETIRED,),
    ),
    Foreign(
        "replay_sequence_length replay_buffer_config.replay_sequence_length",
        "it can only be 1; with memory, a window is burn_in and model.max_seq_len steps.",
        (1, None, RETIRED),
    ),
    Foreign(
        "zero_init_states replay_zero_init_states replay_buffer_config.replay_zero_init_states",
        "windows start from the stored memory; remove it.",
        (False,),
    ),
    Foreign("h_function_epsilon", "it is always 0.001; remove it.", (0.001,), "use_h_function"),
    Foreign(
        "replay_buffer_config.storage_unit",
        "it follows the model; remove it.",
        ("timesteps", "sequences"),
    ),
    Foreign(
        "replay_batch_size replay_buffer_config.replay_batch_size",
        "replay gives batches of train_batch_size; remove it.",
        (RETIRED,),
    ),
    Foreign(
        "replay_buffer_shards_colocated_with_driver "
        "replay_buffer_config.replay_buffer_shards_colocated_with_driver",
        "remove it; where there are shards, replay_shard_nodes places them.",
        (False,),
    ),
    Foreign(
        "replay_buffer_config.no_local_replay_buffer "
        "replay_buffer_config._enable_replay_buffer_api",
        _OWN_MACHINERY,
        (True,),
    ),
    # Evaluation, datasets and logs.
    Foreign("evaluation_config evaluation_config.explore in_evaluation", _EVALUATION, _OFF),
    Foreign("evaluation_config.input", _EVALUATION, ("sampler",)),
    Foreign("evaluation_duration_unit", "give evaluation_duration in episodes.", ("episodes",)),
    Foreign(
        "evaluation_parallel_to_training enable_async_evaluation always_attach_evaluation_results",
        "evaluation follows the iteration that reports it; remove it, and shorten it with "
        "evaluation_num_workers.",
        _OFF,
    ),
    Foreign(
        "custom_eval_function custom_evaluation_function",
        "call trainer.evaluate() in callbacks' on_train_result instead.",
        _OFF,
    ),
    Foreign("input", "this algorithm reads no dataset; remove it.", ("sampler",)),
    Foreign("input_config", "remove it, and give any paths as input.", _OFF),
    Foreign(
        "actions_in_input_normalized postprocess_inputs shuffle_buffer_size offline_sampling",
        "cloning draws at random from all of its input, and no other algorithm has one; remove it.",
        _OFF,
    ),
    Foreign(
        "input_evaluation off_policy_estimation_methods",
        "there are no off-policy estimates; remove it, and set evaluation_interval to play.",
        _OFF,
    ),
    Foreign("output", "write episodes with `rlcore record` instead.", _OFF),
    Foreign("monitor record_env render_env", "use `rlcore evaluate --video` instead.", _OFF),
    Foreign("export_native_model_files", "use `rlcore export` instead.", _OFF),
    Foreign("log_level", "set the level of Python's 'rlcore' logger instead.", ("WARN", "WARNING")),
    Foreign(
        "extra_python_environs_for_driver extra_python_environs_for_worker",
        "set the variables before you start rlcore, or Ray on a cluster, instead.",
        _OFF,
    ),
    Foreign(
        "optimizer simple_optimizer enable_connectors enable_rl_module_and_learner "
        "enable_env_runner_and_connector_v2 _enable_learner_api _enable_rl_module_api "
        "_enable_new_api_stack _disable_preprocessor_api _disable_execution_plan_api "
        "_disable_action_flattening _use_trajectory_view_api _separate_vf_optimizer "
        "_tf_policy_handles_more_than_one_loss _set_off_policy_estimation_methods "
        "tf_session_args local_tf_session_args no_eager_on_workers eager_max_retraces "
        "enable_tf1_exec_eagerly sample_collector worker_cls placement_strategy "
        "create_env_on_driver create_env_on_local_worker disable_env_checking "
        "validate_workers_after_construction before_learn_on_batch after_train_step "
        "max_requests_in_flight_per_sampler_worker "
        "max_requests_in_flight_per_aggregator_worker max_requests_in_flight_per_replay_worker "
        "log_sys_usage logger_config logger_creator keep_per_episode_custom_metrics "
        "sampler_perf_stats_ema_coef model._disable_action_flattening model._time_major "
        "model._disable_preprocessor_api model._use_default_native_models model.state_shape",
        _OWN_MACHINERY,
        _OFF,
    ),
    # The model.
    Foreign("preprocessor_pref", _ATARI_IMAGES, ("deepmind",)),
    Foreign("model.framestack model.num_framestacks", _ATARI_IMAGES, (True, "auto")),
    Foreign(
        "model.lstm_use_prev_action_reward",
        "set model.lstm_use_prev_action and model.lstm_use_prev_reward instead.",
        _OFF,
    ),
    Foreign("model.use_attention", "set model.use_lstm instead, or a model.custom_model.", _OFF),
    Foreign("model.conv_activation", "for any but relu, bring a model.custom_model.", ("relu",)),
    Foreign(
        "model.post_fcnet_hiddens",
        "lengthen model.fcnet_hiddens instead, or for an image set model.conv_features.",
        _OFF,
    ),
    Foreign("model.custom_preprocessor", "use a Gymnasium ObservationWrapper instead.", _OFF),
    Foreign("model.custom_action_dist", "remove it; an algorithm has a `distribution`.", _OFF),
    Foreign(
        "model.no_final_linear", "remove it; a model.custom_model can have its own heads.", _OFF
    ),
]
FOREIGN = {key: row for row in _FOREIGN for key in row.keys.split()}
