# Box actions with dense rewards, such as Pendulum-v1: standardised inputs and no entropy bonus.
observation_filter: MeanStdFilter
gamma: 0.95
entropy_coeff: 0
rollout_fragment_length: 16
train_batch_size: 512
