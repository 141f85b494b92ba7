# Agents that work together in episodes of some tens of steps, such as the particle games
config:
  num_envs_per_worker: 32
  sgd_minibatch_size: 256
  num_sgd_iter: 6
  gamma: 0.9
  # A teammate that is paid to act at random is hard to learn to rely on.
  entropy_coeff: 0
  lr_schedule: [[0, 0.002], [1_500_000, 0.0003]]
  # A value that sees one agent's observation alone cannot tell a good message from good luck.
  multiagent: {central_critic: true}
