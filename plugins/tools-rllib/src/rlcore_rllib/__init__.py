"""RLlib's settings as a dialect: other names in `dialect.py`, and advice in `foreign.py`."""
