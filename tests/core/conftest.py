import contextlib

import pytest

from postprint.core.voice import Shell, speaking_to


@pytest.fixture(autouse=True)
def table_flags_are_offered(request):
    """Read as a command does, unless a test has `from_python` in its name."""
    names = ["encoding", "delimiter", "decimal", "sheet", "header_line", "year_first", "timezone"]
    flags = {name: (f"--{name.replace('_', '-')}",) for name in names}
    flags["totals_row"] = ("--totals-row", "--no-totals-row")
    flags["day_first"] = ("--day-first", "--month-first")
    with (
        contextlib.nullcontext()
        if "from_python" in request.node.name
        else speaking_to(Shell(flags))
    ):
        yield
