import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from postprint.cli import main

# Seeded and untimed: the same examples on every machine, however busy it is.
settings.register_profile("postprint", derandomize=True, deadline=None, database=None)
settings.load_profile("postprint")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def postprint(capfd):
    """Run the command line in this process: `postprint("list", "--json").json`."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run
