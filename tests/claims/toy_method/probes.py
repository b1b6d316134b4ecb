"""Functions for a fresh process to import."""

import os


def allocate(megabytes):
    os.write(1, b"a solver's banner")
    return [len(b"x" * (megabytes * 2**20)), os.getpid()]


def fail(hard):
    if hard:
        os._exit(7)
    raise ValueError("no luck")
