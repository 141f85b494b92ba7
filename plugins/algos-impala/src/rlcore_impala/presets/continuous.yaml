# Box actions with dense rewards and a short horizon, such as Pendulum-v1.
gamma: 0.9
lr: 3e-3
vf_lr_factor: 1
entropy_coeff: 0
rollout_fragment_length: 16
train_batch_size: 512
num_sgd_iter: 8
