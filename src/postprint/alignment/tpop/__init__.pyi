from .algorithm.profile import Profile as Profile
from .api.processor import TPOPLogitsProcessor as TPOPLogitsProcessor
from .api.session import TPOP as TPOP
from .api.session import Duel as Duel
from .api.simulation import Simulation as Simulation
from .api.simulation import simulate as simulate
