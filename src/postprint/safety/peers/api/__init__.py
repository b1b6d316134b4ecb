"""The audit as a Python call and as an Inspect task, and the warnings that come before it."""
