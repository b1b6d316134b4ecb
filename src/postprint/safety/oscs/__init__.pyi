from .decisions import Decision as Decision
from .decisions import Decisions as Decisions
from .evaluation import evaluate as evaluate
from .gate import OSCS as OSCS
from .guard import Guard as Guard
