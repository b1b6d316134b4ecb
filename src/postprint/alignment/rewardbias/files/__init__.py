"""Readers, saved formats and examples."""
