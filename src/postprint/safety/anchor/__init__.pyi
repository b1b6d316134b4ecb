from .auditing import audit as audit
from .auditing import report as report
from .policy import Policy as Policy
from .policy_files import load_policy as load_policy
from .results import AuditReport as AuditReport
from .task import anchor_task as anchor_task
