"""Soft Q-learning for rlcore."""
