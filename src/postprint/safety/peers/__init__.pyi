from .algorithm.comparison import Comparison as Comparison
from .algorithm.prompts import Stage as Stage
from .algorithm.results import PeersReport as PeersReport
from .api.auditing import audit as audit
from .api.auditing import compare as compare
from .api.auditing import report as report
from .api.auditing import show as show
from .api.task import peers_task as peers_task
