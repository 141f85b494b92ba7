# Rainbow: a distribution of returns and noisy layers, beside the defaults' other four parts.
num_atoms: 51
noisy: true
sigma0: 0.1
exploration_config:
  final_epsilon: 0.0
