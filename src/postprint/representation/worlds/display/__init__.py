"""Scores, maps and the studies' results, as text and as plots."""
