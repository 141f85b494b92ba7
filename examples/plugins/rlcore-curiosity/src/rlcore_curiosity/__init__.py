"""Random network distillation for rlcore."""
