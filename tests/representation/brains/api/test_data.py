import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import io, stats
from scipy.spatial.distance import pdist, squareform

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.datasets import locate
from postprint.representation import brains
from postprint.representation.brains import BrainData
from postprint.representation.brains.files.volumes import open_image

FORMATS = Path(__file__).parents[3] / "formats"
AFFINE = np.diag([1.8, 1.8, 1.8, 1.0])
LABELS = {"value": [1, 2], "region": ["V1", "FFC"], "network": ["early", "late"]}


def save_volume(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


def save_surface(path, columns):
    arrays = [nibabel.gifti.GiftiDataArray(x.astype(np.float32)) for x in columns]
    nibabel.save(nibabel.GiftiImage(darrays=arrays), path)
    return path


@pytest.fixture
def scan(tmp_path):
    """Two sessions of 40 trials as NSD would store them, with the layer "deep" planted in FFC."""
    rng = np.random.default_rng(0)
    atlas = rng.integers(-1, 3, size=(3, 4, 5)).astype(np.int16)
    shown = np.concatenate([rng.permutation(40) + 1 for _ in range(2)])
    layers = {name: rng.normal(size=(40, 4)) for name in ("shallow", "deep")}
    betas = rng.normal(size=(3, 4, 5, 80))
    betas[atlas == 2] += (layers["deep"] @ rng.normal(size=(4, (atlas == 2).sum())))[shown - 1].T
    betas = np.rint(300 * betas).astype(np.int16)
    trials = pd.DataFrame({"stimulus": shown, "session": np.repeat([1, 2], 40)})

    root = tmp_path / "nsd"
    folder = root / "nsddata_betas/ppdata/subj01/func1pt8mm/betas_fithrf_GLMdenoise_RR"
    save_volume(folder / "betas_session01.nii.gz", betas[..., :40])
    with h5py.File(folder / "betas_session02.hdf5", "w") as file:
        file["betas"] = betas[..., 40:].T
    space = save_volume(root / "nsddata/ppdata/subj01/func1pt8mm/roi/HCP_MMP1.nii.gz", atlas)
    for name in ("ppdata/subj01/behav", "freesurfer/fsaverage/label", "experiments/nsd"):
        (root / "nsddata" / name).mkdir(parents=True)
    # The third session is listed but was never downloaded.
    behavior = {
        "SESSION": np.repeat([1, 2, 3], 40),
        "73KID": [*shown, *range(41, 81)],
        "RT": np.nan,
    }
    listed = root / "nsddata/ppdata/subj01/behav/responses.tsv"
    pd.DataFrame(behavior).to_csv(listed, sep="\t", index=False, na_rep="NaN")
    ctab = root / "nsddata/freesurfer/fsaverage/label/HCP_MMP1.mgz.ctab"
    ctab.write_text("0 Unknown\n1 V1\n2 FFC\n")
    io.savemat(root / "nsddata/experiments/nsd/nsd_expdesign.mat", {"sharedix": [range(1, 13)]})
    return SimpleNamespace(
        root=root,
        listed=listed,
        betas=betas,
        atlas=atlas,
        trials=trials,
        volume=save_volume(tmp_path / "betas.nii.gz", betas),
        space=space,
        features=brains.Features(layers, range(1, 41)),
    )


def test_every_format_gives_the_same_scores_and_finds_the_planted_layer(scan, tmp_path):
    flat, regions = scan.betas.reshape(-1, 80), scan.atlas.ravel()
    surface = save_surface(tmp_path / "atlas.label.gii", [regions])
    mgh = tmp_path / "lh.betas.mgz"
    nibabel.save(nibabel.MGHImage(flat.reshape(-1, 1, 1, 80), np.eye(4)), mgh)
    singles = [save_volume(tmp_path / f"{x:02}.nii", scan.betas[..., x]) for x in range(80)]
    sources = [
        (scan.volume, scan.space),
        (singles, scan.space),
        (save_volume(tmp_path / "afni.nii.gz", scan.betas[:, :, :, None]), scan.space),
        (save_surface(tmp_path / "betas.func.gii", flat.T), surface),
        (mgh, surface),
    ]
    copies = [BrainData.from_images(x, scan.trials, atlas, LABELS) for x, atlas in sources]
    copies.append(BrainData.from_nsd(scan.root, [1], images="all"))
    first, *others = [brains.align(scan.features, x, ("cka", "encoding")) for x in copies]
    for table in others:
        columns = ["layer", "region", "score", "ceiling_low"]
        pd.testing.assert_frame_equal(table[columns], first[columns], atol=1e-5)
    found = brains.summarize(first).set_index("region")
    assert found.loc["FFC", "best_layer"].tolist() == ["deep", "deep"]
    assert found.loc["FFC", "score"].min() > 0.7 > 0.2 > found.loc["V1", "score"].max()


def test_a_changed_bit_and_complex_values_are_refused(scan, tmp_path):
    content = bytearray(gzip.compress(gzip.decompress(scan.volume.read_bytes()), compresslevel=0))
    content[5000] ^= 1
    scan.volume.write_bytes(content)
    phases = save_volume(tmp_path / "complex.nii", scan.betas.astype(np.complex64))
    for message, path in {"damaged.*CRC": scan.volume, "holds complex64": phases}.items():
        with pytest.raises(InputError, match=message):
            BrainData.from_images(path, scan.trials, scan.space, LABELS)


def test_scaled_integers_are_read_at_their_values(scan, tmp_path):
    image = nibabel.Nifti1Image(scan.betas / 300 + 7, AFFINE, dtype=np.int16)
    nibabel.save(image, path := tmp_path / "scaled.nii.gz")
    np.testing.assert_allclose(open_image(path).read(3, 80), image.dataobj[..., 3:], atol=1e-3)


def test_nsds_shared_images_are_set_apart(scan):
    shared, unique = (
        BrainData.from_nsd(scan.root, ["subj01"], images=x) for x in ("shared", "unique")
    )
    assert sorted(map(int, shared.stimulus_ids)) == list(range(1, 13))
    assert sorted(map(int, unique.stimulus_ids)) == list(range(13, 41))
    with pytest.raises(InputError, match=r"subj02.*no such file"):
        BrainData.from_nsd(scan.root, [1, 2])
    lines = scan.listed.read_text().splitlines()
    scan.listed.write_text("\n".join([lines[0], *lines[2:]]))
    with pytest.raises(InputError, match=r"session01.*40 volumes.*39 trials"):
        BrainData.from_nsd(scan.root, [1])


def test_sessions_are_z_scored_and_repeats_averaged_as_pandas_would():
    rng = np.random.default_rng(0)
    ids, sessions = rng.integers(10, size=90).astype(str), np.sort(rng.integers(3, size=90))
    values = rng.normal(size=(90, 6)) * (1 + sessions[:, None]) + 1000 * sessions[:, None]
    values[sessions == 1, 0], values[5, 1] = 0.1, np.nan
    brain = BrainData.from_arrays(values, ids, sessions=sessions)
    [found] = brain.recordings
    scored = pd.DataFrame(values[:, 2:]).groupby(sessions).transform(stats.zscore)
    by_id = scored.groupby(ids)
    assert brain.dropped_voxels == 2
    np.testing.assert_allclose(found.responses, by_id.mean(), atol=1e-3)
    np.testing.assert_allclose(found.noise, (by_id.var().T @ (by_id.size() - 1)) / 80, atol=1e-3)
    for parity, half in enumerate(found.halves()):
        rows = (by_id.cumcount() % 2 == parity).to_numpy()
        np.testing.assert_allclose(
            half.responses, scored[rows].groupby(ids[rows]).mean(), atol=1e-3
        )


@pytest.mark.public_data("haxby_slice")
def test_odd_runs_identify_every_category_in_even_runs():
    names = "betas.nii.gz", "trials.csv", "atlas.nii.gz", "labels.csv"
    brain = BrainData.from_images(*(locate("haxby_slice") / name for name in names))
    odd, even = (half.responses for half in brain.recordings[0].halves())
    assert np.corrcoef(odd, even)[:8, 8:].argmax(axis=1).tolist() == list(range(8))


def test_mismatched_inputs_are_refused_with_specifics(scan, tmp_path):
    def refuse(message, **changes):
        given = {"betas": scan.volume, "trials": scan.trials, "atlas": scan.space, "labels": LABELS}
        with pytest.raises(InputError, match=message):
            BrainData.from_images(**given | changes)

    other = tmp_path / "other.nii"
    refuse(r"shape \(2, 4, 5\).*\(3, 4, 5\)", atlas=save_volume(other, scan.atlas[1:]))
    refuse(
        r"affine \[\[-1.8.*\[\[1.8", atlas=save_volume(other, scan.atlas, AFFINE * [-1, 1, 1, 1])
    )
    refuse("whole region numbers", atlas=save_volume(other, scan.atlas / 3))
    refuse("one volume of region numbers, found 80", atlas=scan.volume)
    refuse("79 trials, but the betas have 80", trials=scan.trials[1:])
    refuse("has 7 stimuli", trials=scan.trials.assign(stimulus=np.arange(80) % 7))
    refuse("under 3 trials", trials=scan.trials.assign(session=np.arange(80)))
    refuse('row 3, column "stimulus": is blank', trials=scan.trials.drop(3).reindex(range(80)))
    refuse("names the values 7.*holds 1, 2", labels={"value": [7], "region": ["x"]})
    refuse("1 is repeated", labels={"value": [1, 1], "region": ["x", "y"]})
    scan.volume.write_bytes(scan.volume.read_bytes()[:3000])
    refuse("damaged")


def test_files_in_a_shells_order_are_warned_of(scan, tmp_path):
    runs = [save_volume(tmp_path / f"run{x}.nii", scan.betas[..., :40]) for x in (10, 2)]
    with pytest.warns(PostprintWarning, match="order of their text"):
        BrainData.from_images(runs, scan.trials, scan.space, LABELS)


def test_bad_rdms_are_refused():
    ids, good = list("abcdefgh"), squareform(pdist(np.random.default_rng(0).normal(size=(8, 3))))
    missing = good.copy()
    missing[1, 2] = np.nan
    cases = {
        "not symmetric: a to b": np.triu(good),
        "b and c is NaN": missing,
        "on its diagonal": 1 - good,
        r"found float64 of shape \(28,\)": squareform(good),
    }
    for message, rdm in cases.items():
        with pytest.raises(InputError, match=message):
            BrainData.from_rdms({"stimulus_ids": ids, "p/it": rdm})
    with pytest.raises(InputError, match="ids a are repeated"):
        BrainData.from_rdms({"stimulus_ids": list("aacdefgh"), "p/it": good})
    brain = BrainData.from_rdms({"stimulus_ids": ids, "p/it": good})
    with pytest.raises(InputError, match="p/it twice"):
        BrainData.concat([brain, brain])
    with pytest.raises(InputError, match="has RDMs"):
        brains.align(brains.Features({"x": good}, ids), brain, "encoding")


def test_rsatoolbox_rdms_are_read_by_their_descriptors():
    rdm = pytest.importorskip("rsatoolbox.rdm")
    values = np.random.default_rng(0).random((3, 28))
    described = {"subj": ["p", "p", "q"], "roi": ["it"] * 3}
    given = rdm.RDMs(
        values, rdm_descriptors=described, pattern_descriptors={"conds": list("hgfedcba")}
    )
    first, second = BrainData.from_rdms(given).recordings
    assert (first.subject, first.region, len(first.rdms)) == ("p", "it", 2)
    np.testing.assert_array_equal(second.rdms[0], squareform(values[2])[::-1, ::-1])
    with pytest.raises(InputError, match="never joined by position"):
        BrainData.from_rdms(rdm.RDMs(values))


def test_saved_data_gives_the_same_table_and_bad_files_are_refused(plant, tmp_path):
    features, brain = plant()
    saved = features.save(tmp_path / "features.npz"), brain.save(tmp_path / "brain.npz")
    metrics = ("rsa", "encoding")
    pd.testing.assert_frame_equal(
        brains.align(*saved, metrics), brains.align(features, brain, metrics)
    )
    with pytest.raises(InputError, match=r'found "brains\.features"'):
        BrainData.load(saved[0])
    arrays = dict(np.load(saved[1]))
    newer = json.dumps(json.loads(str(arrays["postprint"])) | {"format_version": 2})
    for message, change in {"Upgrade": {"postprint": newer}, "damaged": {"0/noise": [1]}}.items():
        np.savez(saved[1], **arrays | change)
        with pytest.raises(InputError, match=message):
            BrainData.load(saved[1])


def test_files_of_the_first_format_still_open():
    files = FORMATS / "brains.features.v1.npz", FORMATS / "brains.data.v1.npz"
    stored = brains.summarize(FORMATS / "brains.sweep.v1")
    found = brains.summarize(brains.align(*files))
    assert found["best_layer"].tolist() == stored["best_layer"].tolist() == ["second"] * 4
    columns = ["score", "ceiling_low", "ceiling_high"]
    np.testing.assert_allclose(found[columns], stored[columns], atol=1e-5)


@pytest.mark.parametrize("kind", ["nii.gz", "gii"])
def test_a_map_puts_each_regions_score_on_its_voxels(scan, tmp_path, kind):
    brain = BrainData.from_images(scan.volume, scan.trials, scan.space, LABELS)
    words = brains.Features(
        {"x": scan.features.layers["shallow"]}, range(1, 41), "w", "", "language"
    )
    table = pd.concat([brains.align(each, brain, "cka") for each in (scan.features, words)])
    atlas, values = scan.space, scan.atlas
    if kind == "gii":
        atlas, values = save_surface(tmp_path / "atlas.gii", [values.ravel()]), values.ravel()
    found = brains.region_map(table, atlas, LABELS)
    image = nibabel.load(found.save(tmp_path / f"map.{kind}", "modality_difference"))
    painted = image.agg_data() if kind == "gii" else image.get_fdata()
    vision, language = brains.summarize(table).query("region == 'FFC'")["score"]
    np.testing.assert_allclose(painted[values == 2], vision - language, rtol=1e-6)
    assert np.isnan(painted[values <= 0]).all()
    assert kind == "gii" or np.allclose(image.affine, AFFINE)
    assert found.networks.set_index("network")["score"]["late"] == (vision + language) / 2
    with pytest.raises(InputError, match="unknown format"):
        found.save(tmp_path / ("map.nii" if kind == "gii" else "map.gii"))
    with pytest.raises(InputError, match="the results have V1, FFC"):
        brains.region_map(table, atlas, {"value": [1, 2], "region": ["a", "b"]})
