"""Offline RL: IQL and TD3BC, with the settings, networks and loop that they share."""
