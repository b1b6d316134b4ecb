from .api.profile import Profile as Profile
from .api.session import TPOP as TPOP
from .api.session import Duel as Duel
from .api.simulation import Simulation as Simulation
from .api.simulation import simulate as simulate
from .api.steering import TPOPLogitsProcessor as TPOPLogitsProcessor
