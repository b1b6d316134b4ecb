"""Discover, tune, compare, solve and attach, and the process in which SCIP runs."""
