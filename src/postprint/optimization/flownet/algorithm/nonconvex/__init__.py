"""Costs that are not convex: tables of values, and the least of a few networks.

Both keep a proof. Start at `parts.py`.
"""
