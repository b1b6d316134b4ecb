from .estimator import FlowNetRegressor as FlowNetRegressor
from .flows import min_cost_flow as min_cost_flow
from .loop import Suggestion as Suggestion
from .loop import optimize as optimize
from .loop import suggest as suggest
from .optimum import Optimum as Optimum
from .torch_module import FlowNetwork as FlowNetwork
