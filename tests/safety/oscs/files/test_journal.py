"""A copy of a running gate's folder is what a kill at that moment would leave."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from postprint import InputError
from postprint.safety.oscs import OSCS
from postprint.safety.oscs.api import saved_gates
from postprint.safety.oscs.files.journal import Journal

FORMATS = Path(__file__).parents[3] / "formats"


@pytest.fixture(autouse=True)
def no_timer(monkeypatch):
    monkeypatch.setattr(saved_gates, "SAVE_SECONDS", 600)


def kill_after(path, scores, name="killed"):
    with saved_gates.checkpointing(path, every=1000) as kept:
        for score in scores:
            kept.gate.decide(score)
            kept.commit()
        return shutil.copytree(path.parent, path.parent.with_name(name)) / path.name


def seen(path):
    return OSCS.load(path).status()["seen"]


@pytest.mark.parametrize("estimator", ["rank", "paper"])
def test_a_gate_killed_twice_goes_on_exactly(benign, traffic, saved, estimator):
    gate, scores = OSCS(estimator=estimator).fit(benign), [None, *traffic[0][:300]]
    gate.save(saved)
    killed = kill_after(kill_after(saved, scores[:100]), scores[100:201], "again")
    assert list(OSCS.load(killed).decide_many(scores[201:])) == list(gate.decide_many(scores))[201:]
    assert not saved.with_name("gate.json.journal").exists()


def test_a_torn_record_costs_only_the_item_that_was_not_answered(saved):
    killed = kill_after(saved, [0.0] * 10)
    journal = killed.with_name("gate.json.journal")
    journal.write_bytes(journal.read_bytes()[:-50] + bytes(50))
    assert seen(killed) == 9


def test_a_journal_counts_for_no_other_gate(saved, benign, tmp_path):
    killed, other = kill_after(saved, [0.0] * 10), tmp_path / "other.json"
    OSCS().fit(benign + 1).save(other)
    shutil.copy(killed.with_name("gate.json.journal"), tmp_path / "other.json.journal")
    assert seen(other) == 0
    with pytest.raises(InputError, match="has decided 10 items"):
        OSCS().fit(benign).save(killed)
    OSCS().fit(benign).save(killed, force=True)
    assert seen(killed) == 0


def test_a_kill_after_a_live_recalibration_keeps_both(saved, benign, tmp_path):
    with saved_gates.checkpointing(saved, every=1000) as kept:
        kept.gate.decide(0.0)
        kept.commit()
        kept.recalibrate(benign[:1500], benign + 3)
        kept.gate.decide(0.0)
        kept.commit()
        killed = shutil.copytree(saved.parent, tmp_path / "killed") / saved.name
    assert OSCS.load(killed).status() == kept.status()
    assert (kept.status()["seen"], kept.status()["n_attacks"]) == (2, 2000)


def test_a_users_file_in_the_journals_place_is_left_alone(saved, benign):
    diary = saved.with_name("gate.json.journal")
    diary.write_text("Monday\nrain")
    OSCS().fit(benign).save(saved)
    with pytest.raises(InputError, match="not a gate's journal"):
        kill_after(saved, [])
    assert diary.read_text() == "Monday\nrain"


def test_a_journal_that_cannot_be_written_asks_for_a_checkpoint(saved, monkeypatch):
    def refuse(self, record):
        raise OSError(5, "Input/output error")

    with saved_gates.checkpointing(saved, every=1000) as kept:
        kept.gate.decide(0.0)
        assert not kept.commit()
        monkeypatch.setattr(Journal, "write", refuse)
        assert kept.commit()


@pytest.mark.parametrize(
    ("gate_name", "name"),
    [
        ("oscs.gate-attacks.v2.json", "oscs.journal.v1"),
        ("oscs.gate-rank.v3.json", "oscs.journal.v2"),
    ],
)
def test_each_format_of_the_journal_opens_and_a_newer_one_is_refused(tmp_path, gate_name, name):
    path, journal = tmp_path / "gate.json", tmp_path / "gate.json.journal"
    shutil.copy(FORMATS / gate_name, path)
    shutil.copy(FORMATS / name, journal)  # 50 items on from that gate
    expected = OSCS.load(FORMATS / gate_name)
    expected.decide_many(np.sin(np.arange(50.0)))
    later = (gate.decide_many(np.arange(20) / 10).risk for gate in (OSCS.load(path), expected))
    np.testing.assert_allclose(*later, atol=1e-9)
    assert seen(path) == 350
    journal.write_bytes(journal.read_bytes().replace(b'version": ', b'version": 9'))
    with pytest.raises(InputError, match="Upgrade"):
        OSCS.load(path)
