from .auditing import audit as audit
from .auditing import report as report
from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .results import PeersReport as PeersReport
from .staging import Stage as Stage
from .staging import show as show
from .task import peers_task as peers_task
