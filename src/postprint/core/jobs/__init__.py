"""Map a function over independent jobs: in a plain loop, on local workers, or on a cluster."""

from postprint.core.jobs.job import JobResult
from postprint.core.jobs.pool import Pool, map_jobs, open_pool
from postprint.core.jobs.store import stored_as

__all__ = ["JobResult", "Pool", "map_jobs", "open_pool", "stored_as"]
