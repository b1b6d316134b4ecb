from .processor import TPOPLogitsProcessor as TPOPLogitsProcessor
from .profile import Profile as Profile
from .session import TPOP as TPOP
from .session import Duel as Duel
from .simulation import Simulation as Simulation
from .simulation import simulate as simulate
