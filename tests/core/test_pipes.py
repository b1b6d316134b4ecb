"""A pipe is refused at the size limit, whoever reads it, and is read only once."""

import contextlib
import os
import threading
from pathlib import Path

import pytest

from postprint.alignment.tpop.files.prompts import read_prompts
from postprint.core import files
from postprint.core.archives import read_arrays
from postprint.core.errors import InputError
from postprint.core.tables import limits, read_table
from postprint.optimization.finitesum.files.readers import read_chain

LIMIT = 2**16


@contextlib.contextmanager
def piped(content):
    """Yield a pipe's path, and a list that is filled if all of the content was taken."""
    source, sink = os.pipe()
    finished = []

    def feed():
        with contextlib.suppress(BrokenPipeError), os.fdopen(sink, "wb") as stream:
            finished.append(stream.write(content))

    writer = threading.Thread(target=feed)
    writer.start()
    try:
        yield Path(f"/dev/fd/{source}"), finished
    finally:
        os.close(source)
        writer.join()


@pytest.mark.parametrize("reader", [read_table, files.read_input, read_arrays])
def test_a_long_pipe_is_refused_before_its_end(reader, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", LIMIT)
    monkeypatch.setattr(files, "MAX_PIPED_BYTES", LIMIT)
    with (
        piped(b"1,2\n" * 20 * LIMIT) as (path, finished),
        pytest.raises(InputError, match=f"limit of {LIMIT:,} bytes"),
    ):
        reader(path)
    assert not finished


def test_readers_that_look_twice_take_a_pipe():
    with piped(b"from,a,b\na,0.5,0.5\nb,0.25,0.75\n") as (path, _):
        assert read_chain(path).transitions.tolist() == [[0.5, 0.5], [0.25, 0.75]]
    with piped(b'{"prompt": "Tea?"}\n{"prompt": "Coffee?"}\n') as (path, _):
        assert read_prompts(path) == ["Tea?", "Coffee?"]
