from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.datasets import locate
from postprint.representation import brains, similarity
from postprint.representation.brains import BrainData, Features
from postprint.representation.brains.algorithm import encoding, resampling
from postprint.representation.brains.claims import benchmarks
from postprint.representation.brains.options import METRICS


@pytest.mark.public_data("objects92")
def test_rsa_and_its_ceilings_equal_rsatoolbox():
    pytest.importorskip("rsatoolbox")
    assert max(benchmarks.compare_with_rsatoolbox(seed=1)) < 1e-10
    [found] = BrainData.load(locate("objects92") / "rdms.npz").ceilings("rsa").to_dict("records")
    assert (round(found["ceiling_low"], 3), round(found["ceiling_high"], 3)) == (0.372, 0.666)


@pytest.mark.parametrize("width", [5, 31, 32, 90])
def test_ridge_equals_scikit_learn(width, monkeypatch):
    monkeypatch.setattr(encoding, "_VALUES_AT_ONCE", 40 * 5)
    rng = np.random.default_rng(width)
    layer = rng.normal(size=(40, width)) * rng.uniform(1, 9, width) + 4
    responses = layer[:, :3] @ rng.normal(size=(3, 12)) + rng.normal(size=(40, 12)) * np.arange(
        1, 13
    )
    expected, leveled, centered = np.empty((3, *responses.shape))
    for train, test in encoding.split_folds(40, seed=1):
        scaled = StandardScaler().fit(layer[train]).transform(layer)
        ridge = RidgeCV(encoding.PENALTIES * width, alpha_per_target=True)
        expected[test] = ridge.fit(scaled[train], responses[train]).predict(scaled[test])
        expected[test] -= responses[train].mean(axis=0)
        leveled[test] = stats.zscore(expected[test])
        centered[test] = responses[test] - responses[test].mean(axis=0)
    encoder = encoding.Encoder(np.column_stack([layer, np.ones(40)]), seed=1)
    np.testing.assert_allclose(encoder.predict(responses.astype("f4")), expected, atol=1e-3)
    [score] = encoder.score(responses.astype("f4"), [np.arange(40)])
    assert score == pytest.approx(stats.pearsonr(leveled, centered).statistic.mean(), abs=1e-4)


@pytest.mark.parametrize("stimuli", [8, 30])
def test_encoding_gives_noise_no_score_and_no_ceiling(plant, stimuli):
    table = brains.align(*plant(stimuli=stimuli, strength=0, voxels=500), "encoding")
    assert abs(table["score"].mean()) < 0.02
    assert table["ceiling_low"].max() < 0.1 < table["ceiling_high"].min()
    assert table["normalized"].isna().all()


@pytest.mark.parametrize("subjects", [1, 3])
def test_every_metric_finds_the_planted_layer_and_region(plant, subjects):
    found = brains.score(*plant(subjects=subjects, stimuli=40), METRICS, resamples=200).regions
    planted, noise = (found[found["region"] == name] for name in ("it", "noise"))
    assert planted["best_layer"].tolist() == ["middle"] * 4
    assert planted["p"].tolist() == pytest.approx([2 / 201] * 4)
    assert all(0.3 < x.interval[0] < x.score < x.interval[1] for x in planted.itertuples())
    np.testing.assert_allclose(planted["normalized"], planted["score"] / planted["ceiling_low"])
    assert noise["p"].min() > planted["p"].max()


def test_the_order_of_stimuli_changes_nothing(plant):
    features, brain = plant()
    order = np.random.default_rng(0).permutation(30)
    layers = {name: values[order] for name, values in features.layers.items()}
    shuffled = Features(layers, np.array(features.stimulus_ids)[order])
    expected = brains.align(features, brain, METRICS)
    pd.testing.assert_frame_equal(brains.align(shuffled, brain, METRICS), expected)
    with pytest.raises(InputError, match=r"lacks 1 of the 30 stimuli needed: s0\."):
        brains.align(replace(features, stimulus_ids=["S0", *features.stimulus_ids[1:]]), brain)


def test_large_studies_get_the_same_scores(plant, monkeypatch):
    expected = brains.align(*plant(subjects=1), "cka")
    monkeypatch.setattr(similarity, "MAX_BYTES", 0)
    pd.testing.assert_frame_equal(brains.align(*plant(subjects=1), "cka"), expected, atol=1e-5)


def test_a_subject_is_scored_at_the_layer_that_the_others_choose(plant):
    table = brains.align(*plant(), "cka").query("region == 'it'")
    by_layer = {"early": [0.9, 0.1, 0.1], "middle": [0.2, 0.3, 0.4], "late": [0.0, 0.0, 0.0]}
    [row] = brains.summarize(table.assign(score=np.ravel([*by_layer.values()]))).itertuples()
    assert (row.best_layer, row.score) == ("early", pytest.approx((0.2 + 0.1 + 0.1) / 3))
    with pytest.raises(InputError, match="one subject's rows"):
        brains.summarize(table.query("subject == 'p0'"))
    with pytest.raises(InputError, match="twice"):
        brains.summarize(pd.concat([table, table]))


def test_one_subjects_score_gains_nothing_from_many_layers(plant):
    features, brain = plant(subjects=1, strength=0)
    rng, held_out, best = np.random.default_rng(0), [], []
    for _ in range(15):
        layers = {str(index): rng.normal(size=(30, 5)) for index in range(20)}
        table = brains.align(Features(layers, features.stimulus_ids), brain, "cka")
        held_out.append(brains.summarize(table)["score"].mean())
        best.append(table.groupby("region")["score"].max().mean())
    assert abs(np.mean(held_out)) < 0.04 < 0.07 < np.mean(best)


@pytest.mark.parametrize("metric", ["rsa", "encoding"])
def test_p_values_hold_when_subjects_agree_on_something_else(plant, metric):
    features, brain = plant(strength=2, stimuli=16)
    rng, values = np.random.default_rng(1), []
    for _ in range(100):
        layers = {str(index): rng.normal(size=(16, 5)) for index in range(4)}
        unrelated = Features(layers, features.stimulus_ids)
        values += [resampling.permutation_test(unrelated, brain.recordings, metric, None, 39, rng)]
    assert 0.1 <= np.mean([each["it"] <= 0.2 for each in values]) <= 0.3


def test_a_resample_never_pairs_a_stimulus_with_itself():
    rng = np.random.default_rng(0)
    rdms = [squareform(stats.rankdata(pdist(x))) for x in rng.normal(size=(2, 12, 4))]
    counts = resampling.draw_counts(12, 3, rng)
    signed = [similarity.signature_of_distances(rdm, "rsa") for rdm in rdms]
    found = resampling.resample_geometry(*signed, counts, center=True)
    for value, drawn in zip(found, counts.astype(int), strict=True):
        rows = np.repeat(np.arange(12), drawn)
        pairs = [rdm[np.ix_(rows, rows)][rows[:, None] != rows] for rdm in rdms]
        assert value == pytest.approx(stats.pearsonr(*pairs).statistic, abs=1e-5)


def test_subjects_may_have_seen_different_stimuli(plant, monkeypatch):
    monkeypatch.setattr(resampling, "MOST_TO_PERMUTE", 20)
    features, _ = plant(stimuli=50)
    rng, parts = np.random.default_rng(0), []
    for name, rows in {"p": np.arange(30), "q": np.arange(20, 50)}.items():
        rows = np.tile(rows, 2)
        signal = features.layers["middle"][rows] @ rng.normal(size=(5, 20))
        ids = np.array(features.stimulus_ids)[rows]
        parts.append(BrainData.from_arrays(signal + rng.normal(size=(60, 20)), ids, subject=name))
    [row] = brains.score(
        features, BrainData.concat(parts), "cka", resamples=100
    ).regions.itertuples()
    assert (row.best_layer, row.p) == ("middle", pytest.approx(1 / 101))
    assert row.ceiling_low == pytest.approx(
        np.mean([x.ceilings("cka")["ceiling_low"] for x in parts])
    )


def test_ceilings_follow_their_definitions(plant):
    _, brain = plant()
    signed = [similarity.signature(x.responses) for x in brain.recordings if x.region == "it"]
    total = np.sum(signed, axis=0)
    low = np.mean([x @ (total - x) / np.linalg.norm(total - x) for x in signed])
    high = np.mean([x @ total / np.linalg.norm(total) for x in signed])
    assert brain.ceilings("cka").iloc[0, 2:].tolist() == pytest.approx([low, high])
    # Signal of variance 1, and noise of variance 4 over 4 repeats.
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=(300, 50)), (4, 1)) + rng.normal(scale=2, size=(1200, 50))
    found = BrainData.from_arrays(values, list(range(300)) * 4).ceilings("encoding")
    assert found.iloc[0, 2:].tolist() == pytest.approx([0.5**0.5] * 2, abs=0.02)


def test_what_cannot_be_known_is_null_with_a_reason(plant):
    features, brain = plant(subjects=1, repeats=1)
    broken = {"flat": np.full((30, 3), 0.1), "lost": np.full((30, 3), np.nan)}
    with pytest.warns(PostprintWarning) as caught:
        found = brains.score(
            replace(features, layers=broken | features.layers), brain, METRICS, resamples=100
        )
    assert {each.message.code for each in caught} == {"null_scores", "no_ceiling"}
    assert found.regions[["ceiling_low", "ceiling_high", "normalized"]].isna().all(axis=None)
    assert found.regions[["score", "p"]].notna().all(axis=None)
    nulls = found.layers[found.layers["score"].isna()].groupby("layer")["reason"].first()
    assert nulls.index.tolist() == ["flat", "lost"]
    assert "same for every stimulus" in nulls["flat"]
    nothing = brains.score(replace(features, layers=broken), brain, resamples=100).regions
    assert nothing[["best_layer", "score", "interval", "p"]].isna().all(axis=None)


@pytest.mark.public_data("algonauts78")
def test_noise_is_not_divided_by_noise():
    brain = BrainData.load(locate("algonauts78") / "rdms.npz")
    features = Features({"x": np.random.default_rng(0).normal(size=(78, 9))}, brain.stimulus_ids)
    with pytest.warns(PostprintWarning, match="low_ceiling"):
        found = brains.score(features, brain, "rsa", resamples=0).regions
    assert found["ceiling_low"].round(3).tolist() == [0.018, 0.006]
    assert found["normalized"].isna().all()
