"""Devices, and pretrained models from a hub or a folder."""
