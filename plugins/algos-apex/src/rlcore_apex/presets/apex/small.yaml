# For a laptop: 2 workers, 2 shards, no GPU.
num_workers: 2
num_envs_per_worker: 8
num_gpus: 0
optimizer:
  num_replay_buffer_shards: 2
buffer_size: 50_000
learning_starts: 1000
n_step: 5
lr: 2.0e-3
train_batch_size: 512
training_intensity: 16
target_network_update_freq: 8000
timesteps_per_iteration: 4000
min_iter_time_s: 0
