"""The audit as a Python call and as an Inspect task."""
