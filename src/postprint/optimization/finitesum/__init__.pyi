from .algorithm.markov import Markov as Markov
from .algorithm.orders import delay_bound as delay_bound
from .api.certificate import Certificate as Certificate
from .api.certificate import certify as certify
from .api.estimators import FiniteSumClassifier as FiniteSumClassifier
from .api.estimators import FiniteSumRegressor as FiniteSumRegressor
from .api.minimization import Result as Result
from .api.minimization import minimize as minimize
