"""The roles of the system: policy, worker set, optimizer and exploration.

Beside them stand the two things that plugins supply, an algorithm and a backend. Import all of
them from `rlcore.api`.
"""
