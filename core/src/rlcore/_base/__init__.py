"""Errors, types and tools that know nothing of reinforcement learning."""
