from .algorithm.contrastive import ContrastiveRobustnessLoss as ContrastiveRobustnessLoss
from .algorithm.line_search import line_search_pgd as line_search_pgd
from .algorithm.line_search import perturbation_score as perturbation_score
from .api.distillation import distill as distill
from .api.distilled_set import DistilledSet as DistilledSet
from .api.evaluation import evaluate as evaluate
from .files.storage import load_model as load_model
