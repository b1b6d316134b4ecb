"""The paper, and our additions."""
