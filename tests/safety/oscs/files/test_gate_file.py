import hashlib
import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.safety.oscs import OSCS
from postprint.safety.oscs.api import saved_gates

FORMATS = Path(__file__).parents[3] / "formats"


# Each file in `formats` was calibrated on BENIGN, and saved after 300 of the SCORES.
BENIGN, SCORES = np.sin(np.arange(1000.0)), np.arange(400) % 17 / 5 - 1


@pytest.mark.parametrize(
    ("name", "estimator", "known"),
    [
        ("oscs.gate-paper.v1.json", "paper", None),
        ("oscs.gate-attacks.v2.json", "rank", BENIGN + 1),
        ("oscs.gate-rank.v3.json", "rank", None),
    ],
)
def test_a_saved_format_still_opens_and_resumes(name, estimator, known):
    expected = OSCS(0.1, estimator=estimator).fit(BENIGN, attack_scores=known).decide_many(SCORES)
    found = OSCS.load(FORMATS / name).decide_many(SCORES[300:])
    assert found.t.tolist() == list(range(301, 401))
    assert found.reason.tolist() == expected.reason[300:].tolist()
    np.testing.assert_allclose(found.risk, expected.risk[300:], atol=1e-9)


def test_a_rank_gate_of_format_1_keeps_what_it_learned_and_goes_on_counting(tmp_path):
    gate, new = OSCS.load(FORMATS / "oscs.gate-rank.v1.json"), OSCS(0.1).fit(BENIGN)
    status = gate.status()
    assert (status["seen"], status["accepted"], status["since_change"]) == (300, 96, 300)
    assert status["estimated_far"] == pytest.approx(9.595683586944785 / 96)
    assert 0.99 <= np.mean(gate._state.estimator.ceiling >= BENIGN) < 0.995
    gate.save(tmp_path / "gate.json")
    found = OSCS.load(tmp_path / "gate.json").decide_many(SCORES[300:])
    assert found.t.tolist() == list(range(301, 401))
    np.testing.assert_allclose(found.risk, new.decide_many(SCORES).risk[300:], atol=1e-9)
    assert gate.decide_many(np.random.default_rng(0).choice(BENIGN, 5000)).accept.mean() > 0.9


def resealed(change):
    """Return an edit whose checksum is right, so that only the checks of content can refuse it."""

    def edit(text):
        content = json.loads(text)
        del content["checksum"]
        change(content)
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return json.dumps(content | {"checksum": digest})

    return edit


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "", "empty"),
        (lambda text: text[:-40], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[1]", "damaged"),
        (lambda text: text.replace('"seen": 0', '"seen": 8'), "checksum does not match"),
        (lambda text: text.replace('"format_version": 3', '"format_version": 4'), "Upgrade"),
        (lambda text: text.replace("oscs.gate", "other.thing"), "of kind"),
        (resealed(lambda content: content["estimator"]["traffic"].pop()), "bins"),
        (resealed(lambda content: content["estimator"]["edges"].reverse()), "bins"),
        (resealed(lambda content: content["estimator"]["recent"].pop()), "bins"),
        (
            resealed(lambda content: content.update(attacks={"count": 2, "scores": [2, 1]})),
            "attacks",
        ),
        (resealed(lambda content: content["counts"].update(accepted=1)), "counters"),
        (resealed(lambda content: content["counts"].update(seen=10**30)), "damaged"),
        (resealed(lambda content: content["budget"].update(risk=None)), "finite"),
        (resealed(lambda content: content["settings"].update(alpha=2)), "alpha"),
    ],
)
def test_bad_state_is_an_error_and_is_left_alone(saved, postprint, edit, cause):
    text = edit(saved.read_text())
    saved.write_text(text)
    with pytest.raises(InputError, match=cause):
        OSCS.load(saved)
    for verb in ("stream", "status"):
        outcome = postprint("oscs", verb, saved)
        assert (outcome.status, outcome.out) == (2, "")
        assert cause in outcome.err
    assert saved.read_text() == text


def test_a_full_disk_keeps_the_old_file(saved, monkeypatch):
    def refuse(descriptor):
        raise OSError(28, "No space left on device")

    before, gate = saved.read_bytes(), OSCS.load(saved)
    gate.decide(0.0)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(UnavailableError, match="No space left"):
        gate.save(saved)
    assert saved.read_bytes() == before
    assert {path.name for path in saved.parent.iterdir()} <= {"gate.json", "gate.json.lock"}


def test_a_quiet_gate_is_saved_by_the_timer(saved, monkeypatch):
    monkeypatch.setattr(saved_gates, "SAVE_SECONDS", 0.01)
    with saved_gates.checkpointing(saved, every=1000) as kept:
        kept.gate.decide(0.0)
        for _ in range(3000):
            if OSCS.load(saved).status()["seen"]:
                break
            time.sleep(0.01)
        assert OSCS.load(saved).status()["seen"] == 1


def test_a_failed_checkpoint_warns_until_one_succeeds(saved, break_saving):
    with saved_gates.checkpointing(saved, every=2) as kept:
        mend = break_saving()
        with pytest.warns(PostprintWarning, match="save_failed"):  # noqa: PT031
            kept.gate.decide(0.0)
            kept.checkpoint()
        assert [notice["code"] for notice in kept.status()["warnings"]] == ["save_failed"]
        mend()
        kept.checkpoint()
        assert kept.status()["warnings"] == []
        assert OSCS.load(saved).status()["seen"] == 1


def test_saving_keeps_a_gate_that_has_decided_more(benign, tmp_path):
    used, path = OSCS().fit(benign), tmp_path / "used.json"
    stale = OSCS().fit(benign)
    used.decide_many(benign[:30])
    stale.decide_many(benign[:29])
    used.save(path)
    used.recalibrate(benign).save(path)
    for other in (OSCS().fit(benign), stale):
        with pytest.raises(InputError, match=r"has decided 30 items.*force=True"):
            other.save(path)
    assert OSCS.load(path).status()["seen"] == 30
    OSCS().fit(benign).save(path, force=True)
    assert OSCS.load(path).status()["seen"] == 0
