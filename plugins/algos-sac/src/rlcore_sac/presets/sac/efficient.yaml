# For a simulator whose steps are dear: fewer of them, and about three times the time for each.
# Four updates of the critics for each step, and one of the actor. Layer normalisation keeps so many
# from overrating actions that were never tried (DroQ, Hiraoka et al. 2022).
training_intensity: 512
policy_delay: 4
model: {layer_norm: true}
learning_starts: 1000
actor_tau: 1
