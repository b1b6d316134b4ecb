import pytest

from postprint import __version__
from postprint.catalog import METHODS
from postprint.cli import root


def test_list_and_help_show_every_method(postprint):
    assert [row["name"] for row in postprint("list", "--json").json["methods"]] == list(METHODS)
    for page in (postprint("list").out, postprint("--help").out):
        assert all(name in page for name in METHODS)


def test_version(postprint):
    assert postprint("--version").out == f"postprint {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "nearest"), [(["flownt"], "flownet"), (["flownet", "minimise"], "minimize")]
)
def test_a_mistyped_command_names_the_nearest(postprint, arguments, nearest):
    outcome = postprint(*arguments)
    assert outcome.status == 2
    assert f"Did you mean '{nearest}'" in outcome.err


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (MemoryError(), 3, "error: out of memory"),
        (OSError(5, "Input/output error", "disk"), 3, "error: disk: Input/output error."),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_outside_failures_give_a_status_and_no_traceback(
    postprint, monkeypatch, failure, status, message
):
    def fail(*arguments):
        raise failure

    monkeypatch.setattr(root, "format_table", fail)
    outcome = postprint("list")
    assert outcome.status == status
    assert outcome.err.startswith(message)
