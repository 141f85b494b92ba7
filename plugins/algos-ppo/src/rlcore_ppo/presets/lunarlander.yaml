# LunarLander-v3 to a mean return of 200; it needs gymnasium[box2d]
env: LunarLander-v3
stop:
  episode_reward_mean: 200
  timesteps_total: 1_000_000
config:
  num_envs_per_worker: 16
  train_batch_size: 4096
  sgd_minibatch_size: 256
  num_sgd_iter: 8
  lr_schedule: [[0, 0.002], [1_000_000, 0.0002]]
