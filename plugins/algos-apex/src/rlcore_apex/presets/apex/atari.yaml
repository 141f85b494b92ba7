# Atari on a CPU: a small network on half-size frames, in which each pixel is standardised.
observation_filter: MeanStdFilter
model:
  dim: 42
  conv_filters: [[16, 6, 3], [32, 3, 2]]
  conv_features: 256
clip_rewards: true
# As published for Atari, where clipping leaves no rare large reward to slight.
td_error_loss_fn: huber
prioritized_replay_beta: 0.4
prioritized_replay_eps: 1.0e-6
n_step_through_exploration: true
terminal_on_life_loss: true
metrics_num_episodes_for_smoothing: 20
num_workers: 2
num_gpus: 0
optimizer:
  num_replay_buffer_shards: 1
buffer_size: 100_000
learning_starts: 5000
n_step: 5
prioritized_replay_alpha: 0.5
lr: 5.0e-4
adam_epsilon: 1.5e-4
train_batch_size: 64
training_intensity: 4
target_network_update_freq: 4000
timesteps_per_iteration: 5000
min_iter_time_s: 0
