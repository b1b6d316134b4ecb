"""The setup's reader, and a setup to start from."""
