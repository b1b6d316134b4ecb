"""Summaries and pictures."""
