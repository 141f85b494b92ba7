# Atari on a CPU: the small network of Mnih et al. (2013), and a batch of 64 for every 16 steps.
model:
  conv_filters: [[16, 8, 4], [32, 4, 2]]
  conv_features: 256
clip_rewards: true
num_envs_per_worker: 8
compress_observations: true
buffer_size: 200_000
learning_starts: 10_000
prioritized_replay_alpha: 0.5
lr: 3.0e-4
adam_epsilon: 1.5e-4
train_batch_size: 64
training_intensity: 4
target_network_update_freq: 2000
timesteps_per_iteration: 10_000
metrics_num_episodes_for_smoothing: 20
exploration_config:
  final_epsilon: 0.01
  epsilon_timesteps: 50_000
