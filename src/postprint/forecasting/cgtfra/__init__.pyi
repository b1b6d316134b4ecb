from .backtesting import Backtest as Backtest
from .backtesting import backtest as backtest
from .forecaster import Forecaster as Forecaster
from .parts import DynamicGraph as DynamicGraph
from .parts import FrequencyMaskResample as FrequencyMaskResample
from .parts import alignment_loss as alignment_loss
from .upgrading import UpgradeHandle as UpgradeHandle
from .upgrading import upgrade as upgrade
