"""Rollout workers and the fragments that they produce."""
