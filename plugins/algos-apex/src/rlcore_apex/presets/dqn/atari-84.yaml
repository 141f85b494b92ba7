# Atari: a million compressed steps of replay, and a batch of 32 for every 4 steps.
clip_rewards: true
# As published for Atari, where clipping leaves no rare large reward to slight.
td_error_loss_fn: huber
prioritized_replay_beta: 0.4
prioritized_replay_eps: 1.0e-6
n_step_through_exploration: true
compress_observations: true
buffer_size: 1_000_000
learning_starts: 20_000
n_step: 3
prioritized_replay_alpha: 0.5
lr: 6.25e-5
adam_epsilon: 1.5e-4
train_batch_size: 32
training_intensity: 8
target_network_update_freq: 8000
timesteps_per_iteration: 10_000
exploration_config:
  final_epsilon: 0.01
  epsilon_timesteps: 250_000
