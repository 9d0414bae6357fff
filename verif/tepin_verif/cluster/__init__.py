"""Runs independent jobs on Dask, on this machine or a cluster, and keeps a journal so that a run resumes."""

from .jobs import Job, Outcome
from .runner import MAX_JOBS, check_placement, run_jobs
from .sources import fingerprint

__all__ = ["MAX_JOBS", "Job", "Outcome", "check_placement", "fingerprint", "run_jobs"]
