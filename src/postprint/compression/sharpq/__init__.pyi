from .algorithm.report import Report as Report
from .api.onnx_export import export as export
from .api.quantize import Result as Result
from .api.quantize import evaluate as evaluate
from .api.quantize import quantize as quantize
from .files.model_folder import load as load
