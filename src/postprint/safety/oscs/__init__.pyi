from .algorithm.decisions import Decision as Decision
from .algorithm.decisions import Decisions as Decisions
from .api.evaluation import evaluate as evaluate
from .api.gate import OSCS as OSCS
from .api.guard import Guard as Guard
