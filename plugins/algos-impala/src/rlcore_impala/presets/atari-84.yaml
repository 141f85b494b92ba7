# Atari games from pixels, as in --env ALE/Pong-v5. Add workers and a GPU where you have them.
num_envs_per_worker: 16
rollout_fragment_length: 20
train_batch_size: 320
clip_rewards: true
lr: 4e-4
vf_loss_coeff: 0.5
entropy_coeff: 0.01
timesteps_per_iteration: 5000
