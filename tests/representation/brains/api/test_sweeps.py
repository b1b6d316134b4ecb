from pathlib import Path

import pandas as pd
import pytest

from postprint.core.errors import InputError
from postprint.core.images import read_image, write_image
from postprint.representation import brains
from postprint.representation.brains.api import extraction, sweeping
from postprint.representation.brains.files import example_model, examples


@pytest.fixture
def passes(monkeypatch):
    """The revisions that were passed through. Listing "stop" interrupts the third."""
    seen, extract = [], extraction.extract

    def counting(model, stimuli, **options):
        if seen == ["stop", "a", "b"]:
            seen.clear()
            raise KeyboardInterrupt
        seen.append(options["revision"])
        return extract(model, stimuli, **options)

    monkeypatch.setattr(extraction, "extract", counting)
    return seen


def sweep(study, out="out", **options):
    return brains.sweep(study.models, study.stimuli, study.brain, study.folder / out, **options)


def test_a_stopped_sweep_resumes_to_the_same_table(study, passes):
    passes.append("stop")
    with pytest.raises(KeyboardInterrupt):
        sweep(study)
    resumed = sweep(study)
    assert (resumed.done, resumed.skipped, passes) == (1, 2, ["c"])
    pd.testing.assert_frame_equal(resumed.results, sweep(study, "whole").results)
    alone = brains.align(brains.extract(study.model, study.stimuli, revision="b"), study.brain)
    assert resumed.results.query("revision == 'b'")["score"].tolist() == alone["score"].tolist()


def test_a_saved_part_keeps_its_key(tmp_path, monkeypatch):
    """Or users' finished sweeps would be done again."""
    monkeypatch.setattr(sweeping, "__version__", "0.1.0")
    saved = Path(__file__).parents[3] / "formats"
    brains.sweep([saved / "brains.features.v1.npz"], None, saved / "brains.data.v1.npz", tmp_path)
    assert (tmp_path / "parts/6524b06f58df5fabd6b3d4e2b4908d46.parquet").exists()
    assert (tmp_path / "brain/ca48d2dac4d87c0bf7c9577d73b492d1.npz").exists()


def test_only_what_changed_is_done_again(study, passes):
    def rerun(**options):
        passes.clear()
        return sweep(study, **options).done, "".join(passes)

    assert rerun() == (3, "abc")
    assert rerun(batch_size=3) == (0, "")
    assert rerun(metrics="encoding") == (3, "")
    examples.write_checkpoint(study.folder, "b", example_model.network((4, 8)))
    assert rerun() == (1, "b")
    for part in (study.folder / "out/parts").iterdir():
        part.write_bytes(part.read_bytes()[:50])
    assert rerun() == (3, "")
    study.brain = brains.BrainData(study.brain.recordings[:1])
    assert rerun() == (3, "")
    pixels = read_image(picture := study.folder / "images/s003.png")
    pixels[0, 0, 0] ^= 1
    write_image(picture, pixels)
    assert rerun() == (3, "abc")


def test_a_failure_is_tried_once_more(study, monkeypatch):
    attempts, extract = [], extraction.extract

    def flaky(model, stimuli, **options):
        attempts.append(revision := options["revision"])
        if revision == "c" or attempts == ["a"]:
            raise MemoryError("no room")
        return extract(model, stimuli, **options)

    monkeypatch.setattr(extraction, "extract", flaky)
    found = sweep(study)
    assert (found.done, "".join(attempts)) == (2, "abcac")
    assert found.failed == [
        {"model": "model.py:build", "revision": "c", "error": "MemoryError: no room"}
    ]


def test_bad_tables_are_refused_before_any_work(study):
    cases = {
        "row 1: m@a is listed twice": {"model": ["m", "m"], "revision": ["a", "a"]},
        'Did you mean "vision"': {"model": ["m"], "modality": ["visoin"]},
        "count above 0": {"model": ["m"], "params": [0]},
        "have no caption": {"model": ["m"], "modality": ["language"]},
    }
    stimuli = pd.read_csv(study.stimuli).drop(columns="caption")
    for message, models in cases.items():
        with pytest.raises(InputError, match=message):
            brains.sweep(models, stimuli, study.brain, study.folder / "out")
    with pytest.raises(InputError, match="lacks 1 of the 12 stimuli needed: s000"):
        brains.sweep(study.models, stimuli[1:], study.brain, study.folder / "out")
    assert not (study.folder / "out").exists()
