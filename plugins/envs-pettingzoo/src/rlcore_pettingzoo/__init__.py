"""PettingZoo games for rlcore. Installing it is enough: it has no public names."""

__all__: list[str] = []
