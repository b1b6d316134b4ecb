from .certificate import Certificate as Certificate
from .certificate import certify as certify
from .estimators import FiniteSumClassifier as FiniteSumClassifier
from .estimators import FiniteSumRegressor as FiniteSumRegressor
from .markov import Markov as Markov
from .minimization import Result as Result
from .minimization import minimize as minimize
from .orders import delay_bound as delay_bound
