"""Brain data, features and their scores, and the studies of many models."""
