"""Behaviour cloning: a policy that makes the recorded actions as likely as it can."""

from rlcore.api import Algorithm, Network, Objective, policy_head, trainer_class
from rlcore_bc.config import BCSettings
from rlcore_bc.feeding.source import DatasetSource, check_input
from rlcore_bc.loss import cloning_loss
from rlcore_bc.optimizer import CloningOptimizer

BC = Algorithm(
    name="BC",
    settings=BCSettings,
    networks=lambda settings, spaces: {"policy": Network({"policy": policy_head(spaces)})},
    objectives=lambda settings: [Objective(cloning_loss, trains=["policy"])],
    optimizer=CloningOptimizer,
    setup=check_input,
    source=DatasetSource,
)
DEFAULT_CONFIG = BC.default_config()
BCTrainer = BCAgent = trainer_class(BC, "BCTrainer")
