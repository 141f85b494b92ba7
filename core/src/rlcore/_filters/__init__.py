"""Running statistics that take the units out of observations and rewards.

They are kept among the weights, under `filter/`, so they travel and are saved with them. Workers
measure their fragments and the learner merges the measurements. Fragments and replay stay in the
user's units, and so never go stale.
"""

PREFIX = "filter/"
