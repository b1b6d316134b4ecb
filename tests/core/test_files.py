import os
import stat

import pytest

from postprint import InputError, UnavailableError
from postprint.core.files import atomic_path, check_output, find_files, read_input, write_output


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left"), UnavailableError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path, failure, raised):
    def write_half(path):
        with atomic_path(path) as temporary:
            temporary.write_text("ne")
            raise failure

    path = write_output(tmp_path / "file", "old")
    with pytest.raises(raised):
        write_half(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path):
    real = write_output(tmp_path / "new" / "folders" / "file", "old")
    real.chmod(0o640)
    (tmp_path / "link").symlink_to(real)
    write_output(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_output(check_output(pipe), "text")
    assert (os.read(reader, 10), pipe.is_fifo()) == (b"text", True)
    os.close(reader)


def test_unusable_outputs_are_refused_without_a_trace(tmp_path):
    data = write_output(tmp_path / "data.csv", "a")
    for path, cause in (
        (tmp_path, "found a folder"),
        (data / "below", "cannot be written"),
        (tmp_path / ("n" * 300), "cannot be written"),
        (tmp_path / "x" / ".." / "data.csv", "also an input"),
    ):
        with pytest.raises(InputError, match=cause):
            check_output(path, inputs=[data, None])
    check_output(tmp_path / "later" / "out.LP", suffixes=[".lp"])
    assert list(tmp_path.iterdir()) == [data]


def test_unusable_inputs_are_named(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "long").write_text("four")
    for name, cause in (
        ("absent", "no such"),
        ("", "folder"),
        ("empty", "empty"),
        ("long", "limit"),
    ):
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_input(tmp_path / name, limit=3)


def test_files_are_found_at_any_depth_once_and_without_hidden_ones(tmp_path):
    for name in ("b.WAV", "a/c.wav", "a/d.txt", "a/._c.wav", ".git/e.wav", "__MACOSX/f.wav"):
        write_output(tmp_path / name, b"x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [path.as_posix() for path in find_files(tmp_path, [".wav"])] == ["a/c.wav", "b.WAV"]


def test_a_pipe_is_refused_at_the_limit_and_not_at_its_end(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = os.open(pipe, os.O_RDWR)  # while it is open, the pipe has no end
    os.write(writer, b"four")
    with pytest.raises(InputError, match="limit of 3 bytes"):
        read_input(pipe, limit=3)
    os.close(writer)
