import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from postprint import PostprintWarning
from postprint.core.checkpoints import Checkpoints


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def store(tmp_path):
    return Checkpoints(tmp_path / "work", "test.part")


def test_parts_last_until_a_block_succeeds(store, tmp_path):
    store.within("stage").save("first", {"x": np.arange(3)}, {"loss": 0.5})
    with pytest.raises(ZeroDivisionError), store:
        raise ZeroDivisionError
    with Checkpoints(tmp_path / "work", "test.part") as again:
        saved = again.within("stage").load("first")
        assert (saved.arrays["x"].tolist(), saved.settings) == ([0, 1, 2], {"loss": 0.5})
        assert again.load("first") is None
    assert not (tmp_path / "work").exists()


def test_a_part_that_is_damaged_or_of_another_kind_is_not_loaded(store, tmp_path):
    store.save("part", {"x": np.arange(3)})
    assert Checkpoints(tmp_path / "work", "test.other").load("part") is None
    file = tmp_path / "work" / "part"
    file.write_bytes(file.read_bytes()[:-1])
    assert store.load("part") is None


def test_a_store_that_cannot_be_written_warns_once(store, tmp_path):
    (tmp_path / "work").touch()
    with pytest.warns(PostprintWarning, match="no_checkpoint") as caught:
        [store.save("part", {}) for _ in range(2)]
    assert len(caught) == 1


def count_to_four(store, saves, *, seconds=60, during_second_step=lambda: None):
    done = 0
    with store.autosaving(lambda: saves.append(done), seconds=seconds) as step_done:
        while done < 4:
            if done == 1:
                during_second_step()
            done += 1
            step_done()
    return saves


def test_work_is_saved_by_the_clock_and_at_its_end(store):
    assert count_to_four(store, [], seconds=-1) == [1, 2, 3, 4, 4]
    with ThreadPoolExecutor() as pool:  # where no signal handler can be set
        assert pool.submit(count_to_four, store, []).result() == [4]


@pytest.mark.parametrize(("presses", "expected"), [(1, [2]), (2, [])])
def test_ctrl_c_saves_a_whole_step_unless_it_is_pressed_twice(store, presses, expected):
    saves = []
    with pytest.raises(KeyboardInterrupt):
        count_to_four(store, saves, during_second_step=lambda: [ctrl_c() for _ in range(presses)])
    assert saves == expected
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_after_the_last_step_is_not_lost(store):
    saves = []
    with pytest.raises(KeyboardInterrupt), store.autosaving(lambda: saves.append("saved")):
        ctrl_c()
    assert saves == ["saved"]


def test_ctrl_c_does_not_wait_for_a_store_that_keeps_nothing():
    with Checkpoints().autosaving(pytest.fail), pytest.raises(KeyboardInterrupt):
        ctrl_c()


def test_a_programs_own_handler_stays(store, request):
    heard = []
    usual = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    saves = count_to_four(store, [], during_second_step=ctrl_c)
    assert (saves, heard) == ([4], [True])
