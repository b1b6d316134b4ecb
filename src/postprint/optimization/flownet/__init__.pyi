from .algorithm.checking.optimum import Optimum as Optimum
from .algorithm.fitting import FitReport as FitReport
from .algorithm.flows import min_cost_flow as min_cost_flow
from .api.estimator import FlowNetRegressor as FlowNetRegressor
from .api.optimize import Suggestion as Suggestion
from .api.optimize import optimize as optimize
from .api.optimize import suggest as suggest
from .api.torch_module import FlowNetwork as FlowNetwork
