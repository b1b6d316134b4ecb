"""`distill`, `evaluate` and `DistilledSet`, and the same work on files for the commands."""
