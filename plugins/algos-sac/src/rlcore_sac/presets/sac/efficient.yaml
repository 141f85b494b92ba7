# For a simulator whose steps are dear: fewer of them, and about three times the time for each.
# Four updates of the critics for each step, and one of the actor. Layer normalisation keeps so many
# from overrating actions that were never tried (DroQ, Hiraoka et al. 2022).
training_intensity: 512
policy_delay: 4
# Where a fall ends the episode, one-step targets hope for a rescue that never comes. Where nothing
# ends it, a longer sum only adds the older policy's mistakes. With three, a body may settle for
# standing still.
n_step: 2
n_step_needs_ends: true
