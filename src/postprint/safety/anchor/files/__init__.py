"""The policy's reader, the built-in policy and one to start from."""
