"""What a run leaves on disk: checkpoints and logs."""
