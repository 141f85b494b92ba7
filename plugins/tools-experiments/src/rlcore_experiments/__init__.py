"""Many runs at once for rlcore. It is used through the command line and `rlcore.tune`.

`extensions.py` attaches `seeds/` and the sweeps of `tune/` to the core's commands. `results/` has
`compare` and `plot`, and `trackers/` has MLflow and Weights & Biases.
"""
