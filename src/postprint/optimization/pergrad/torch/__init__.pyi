from .optimizers import MicroAdam as MicroAdam
from .optimizers import SignSGD as SignSGD
from .results import GradStats as GradStats
from .results import Stat as Stat
from .tracking import Tracker as Tracker
from .tracking import track as track
