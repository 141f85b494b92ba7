# CartPole-v1 to a mean return of 475
env: CartPole-v1
stop:
  episode_reward_mean: 475
  timesteps_total: 100_000
config:
  num_envs_per_worker: 8
  train_batch_size: 512
  sgd_minibatch_size: 256
  num_sgd_iter: 15
  lr_schedule: [[0, 0.002], [100_000, 0]]
  timesteps_per_iteration: 2000
