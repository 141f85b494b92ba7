# Pendulum-v1 with small networks, and one update for every two steps.
env: Pendulum-v1
model: {fcnet_hiddens: [64, 64], layer_norm: false}
num_envs_per_worker: 4
rollout_fragment_length: 4
train_batch_size: 128
training_intensity: 64
buffer_size: 50000
gamma: 0.98
lr: 0.003
alpha_lr: 0.001
policy_delay: 1
