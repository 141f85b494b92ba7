# The spaces of the clients in this folder:
#   rlcore train PPO --config examples/clients/cartpole.yaml --out runs/pole
env: external
stop: {episode_reward_mean: 475}
config:
  env_config:
    port: 8000
    observation_space: {type: Box, low: -.inf, high: .inf, shape: [4]}
    action_space: {type: Discrete, n: 2}
