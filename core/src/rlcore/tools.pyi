from rlcore._actors.runtime import inherit_private_ray as inherit_private_ray
from rlcore._actors.shipping import carrying as carrying
from rlcore._base.errors import Problems as Problems, explained as explained
from rlcore._base.files import output_file as output_file
from rlcore._base.machine import usable_cores as usable_cores
from rlcore._base.process import handling as handling
from rlcore._cli.evaluation import Evaluation as Evaluation
from rlcore._cli.idle_settings import refuse_idle as refuse_idle
from rlcore._cli.launch import Launch as Launch
from rlcore._cli.reports import print_traceback as print_traceback
from rlcore._config.dialects import Dialect as Dialect
from rlcore._config.names import find_algorithm as find_algorithm
from rlcore._format.results import to_json as to_json
from rlcore._plugins.host import (
    register as register,
    registered as registered,
    require_package as require_package,
)
from rlcore._training.plan import Plan as Plan
from rlcore._training.resources import ResourceRequest as ResourceRequest
from rlcore._training.run_folder import (
    RunFolder as RunFolder,
    SavedCheckpoint as SavedCheckpoint,
    SavedPolicy as SavedPolicy,
)
from rlcore._training.trial import Trial as Trial, meaning_of as meaning_of
from rlcore._views.progress import Progress as Progress, summary as summary

__all__: list[str]
