from .algorithm.results import PeersReport as PeersReport
from .algorithm.staging import Stage as Stage
from .algorithm.staging import show as show
from .api.auditing import audit as audit
from .api.auditing import report as report
from .api.comparison import Comparison as Comparison
from .api.comparison import compare as compare
from .api.task import peers_task as peers_task
