# Atari at the scale of the defaults: 32 workers of 8 games each, and one GPU.
num_envs_per_worker: 8
rollout_fragment_length: 50
clip_rewards: true
# As published for Atari, where clipping leaves no rare large reward to slight.
td_error_loss_fn: huber
prioritized_replay_beta: 0.4
prioritized_replay_eps: 1.0e-6
n_step_through_exploration: true
compress_observations: true
lr: 1.0e-4
adam_epsilon: 1.5e-4
grad_clip: 40
