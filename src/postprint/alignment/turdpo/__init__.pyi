from .annotation import annotate as annotate
from .calibration import Calibrator as Calibrator
from .config import TURDPOConfig as TURDPOConfig
from .extractors import extract_graph as extract_graph
from .graphs import ReasoningGraph as ReasoningGraph
from .graphs import Step as Step
from .loss import turdpo_loss as turdpo_loss
from .trainer import TURDPOTrainer as TURDPOTrainer
