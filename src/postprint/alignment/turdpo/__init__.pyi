from .algorithm.extractors import extract_graph as extract_graph
from .algorithm.graphs import ReasoningGraph as ReasoningGraph
from .algorithm.graphs import Step as Step
from .algorithm.loss import turdpo_loss as turdpo_loss
from .api.annotation import annotate as annotate
from .api.calibrator import Calibrator as Calibrator
from .api.config import TURDPOConfig as TURDPOConfig
from .api.trainer import TURDPOTrainer as TURDPOTrainer
