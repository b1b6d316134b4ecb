import warnings

import pytest

from postprint.core.errors import PostprintWarning
from postprint.core.tables import TableOptions, read_table


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Save text or bytes as a file and read it: `read("a\\n1\\n", header_line=0)`."""
    folder = tmp_path_factory.mktemp("tables")

    def save_and_read(content, name="orders.csv", **options):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableOptions(**options))

    return save_and_read


@pytest.fixture(autouse=True)
def guesses():
    """Return a function that gives the codes of the warnings so far. Any other warning fails."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", PostprintWarning)
        yield lambda: {each.message.code for each in caught}
