# Atari on a CPU: a small network on half-size frames, in which each pixel is standardised.
observation_filter: MeanStdFilter
model:
  dim: 42
  conv_filters: [[16, 6, 3], [32, 3, 2]]
  conv_features: 256
clip_rewards: true
terminal_on_life_loss: true
metrics_num_episodes_for_smoothing: 20
num_envs_per_worker: 16
rollout_fragment_length: 16
train_batch_size: 256
num_sgd_iter: 3
lr: 7.0e-4
gamma: 0.99
entropy_coeff: 0.005
timesteps_per_iteration: 5000
