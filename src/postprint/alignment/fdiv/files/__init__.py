"""Pools, label sheets and saved states."""
