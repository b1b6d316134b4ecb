from .algorithm.divergences import Divergence as Divergence
from .api.policies import divergence as divergence
from .api.policies import optimal_policy as optimal_policy
from .api.session import Duel as Duel
from .api.session import OnlineRLHF as OnlineRLHF
