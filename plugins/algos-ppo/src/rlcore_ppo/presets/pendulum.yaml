# Pendulum-v1 to a mean return of -200
env: Pendulum-v1
stop:
  episode_reward_mean: -200
  timesteps_total: 200_000
config:
  num_envs_per_worker: 8
  train_batch_size: 2048
  sgd_minibatch_size: 128
  num_sgd_iter: 10
  # At 0.9 the horizon is too short for a swing, and some seeds learn to hang at full torque.
  gamma: 0.95
  lambda: 0.9
  initial_log_std: 0
  lr_schedule: [[0, 0.003], [200_000, 0.0003]]
