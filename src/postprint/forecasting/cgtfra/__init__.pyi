from .algorithm.parts import DynamicGraph as DynamicGraph
from .algorithm.parts import FrequencyMaskResample as FrequencyMaskResample
from .algorithm.parts import alignment_loss as alignment_loss
from .algorithm.upgrading import UpgradeHandle as UpgradeHandle
from .algorithm.upgrading import upgrade as upgrade
from .api.backtesting import Backtest as Backtest
from .api.backtesting import backtest as backtest
from .api.forecaster import Forecaster as Forecaster
