"""Folders of profiles, and files of prompts."""
