from .evaluation import evaluate as evaluate
from .exporting import export as export
from .pipeline import Result as Result
from .pipeline import quantize as quantize
from .report import Report as Report
from .storage import load as load
