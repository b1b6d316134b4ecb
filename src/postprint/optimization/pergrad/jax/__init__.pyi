from .optimizers import micro_adam as micro_adam
from .optimizers import micro_adam_msq as micro_adam_msq
from .optimizers import micro_adam_var as micro_adam_var
from .optimizers import sign_sgd as sign_sgd
from .results import GradStats as GradStats
from .results import Stat as Stat
from .transform import explain as explain
from .transform import value_and_stats as value_and_stats
