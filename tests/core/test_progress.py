from postprint.core import progress


def work():
    with progress.progress("fitting", total=2) as advance:
        advance(1)
        progress.note("halfway")
        advance(1)


def test_a_library_call_is_silent(capsys):
    work()
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_whole_lines_and_only_for_long_work(capsys, monkeypatch):
    with progress.showing_progress():
        work()
        assert capsys.readouterr().err == "halfway\n"
        monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
        work()
    first, _, last, end = capsys.readouterr().err.split("\n")
    assert ("50% 1/2" in first, "100% 2/2" in last, end) == (True, True, "")
