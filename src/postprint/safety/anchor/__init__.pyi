from .algorithm.policy import Policy as Policy
from .algorithm.results import AuditReport as AuditReport
from .api.auditing import audit as audit
from .api.auditing import report as report
from .api.task import anchor_task as anchor_task
from .files.policy_files import load_policy as load_policy
