"""Readers of scores, the gate's file, and the example scores."""
