from .algorithm.records import Decision as Decision
from .algorithm.records import Decisions as Decisions
from .api.evaluation import evaluate as evaluate
from .api.gate import OSCS as OSCS
from .api.gate import Guard as Guard
