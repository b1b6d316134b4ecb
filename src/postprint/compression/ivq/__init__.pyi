from .algorithm.indices import usage as usage
from .algorithm.layers import IVQ as IVQ
from .algorithm.layers import GroupedResidualIVQ as GroupedResidualIVQ
from .algorithm.layers import ResidualIVQ as ResidualIVQ
from .api.codec import Codec as Codec
from .api.evaluation import evaluate as evaluate
from .api.fitting import train_codec as train_codec
