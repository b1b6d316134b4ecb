import numpy as np
import pytest
import torch
from PIL import Image
from scipy import linalg, stats
from sklearn.metrics.pairwise import polynomial_kernel

from postprint import InputError, PostprintWarning
from postprint.diffusion import difa
from postprint.diffusion.difa.algorithm import distances
from postprint.diffusion.difa.algorithm.distances import (
    frechet_distance,
    kernel_difference,
    kernel_distance,
)
from postprint.diffusion.difa.files import sources
from postprint.diffusion.difa.files.features import DINOV2, Encoder


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def mmd(first, second):
    def within(rows):
        return polynomial_kernel(rows)[~np.eye(len(rows), dtype=bool)].mean()

    return within(first) + within(second) - 2 * polynomial_kernel(first, second).mean()


def test_frechet_distance_matches_the_closed_form():
    found = frechet_distance(normal(0, 40_000, 3), normal(1, 40_000, 3) * [1, 2, 3] + [1, 0, 0])
    assert found == pytest.approx(1 + 1**2 + 2**2, rel=0.02)


@pytest.mark.parametrize(("n", "m"), [(50, 40), (5, 40)])
def test_frechet_distance_matches_the_matrix_square_root(n, m):
    first, second = normal(0, n, 8) @ normal(1, 8, 8), normal(2, m, 8)
    left, right = np.cov(first.T), np.cov(second.T)
    shift = np.sum((first.mean(0) - second.mean(0)) ** 2)
    roots = np.sqrt(linalg.eigvals(left @ right)).real.sum()
    expected = shift + np.trace(left + right) - 2 * roots
    assert frechet_distance(first, second) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_frechet_distance_of_a_small_set_to_itself_is_not_negative(seed):
    rows = 1e3 * normal(seed, 16, 300)
    assert 0 <= frechet_distance(rows, rows[::-1]) < 1e-5


def test_kernel_distance_matches_scikit_learns_kernel(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK", 7)
    first, second = normal(0, 20, 5), normal(1, 30, 5) + 1
    assert kernel_distance(first, second) == pytest.approx(mmd(first, second))


def test_real_halves_are_near_zero_apart():
    real = np.load(sources.CIFAR10)["features"].astype(float)
    assert abs(kernel_distance(real[::2], real[1::2])) < 0.5
    assert kernel_distance(real[::2], real[1::2] * 0.7) > 2


def test_the_interval_is_that_of_leaving_out_each_pair_and_each_reference():
    first, second, real = normal(0, 12, 4), normal(1, 12, 4) + 0.5, normal(2, 15, 4)

    def gap(pair=(), row=()):
        kept = np.delete(real, row, 0)
        return mmd(np.delete(first, pair, 0), kept) - mmd(np.delete(second, pair, 0), kept)

    variance = 11 * np.var([gap(pair=i) for i in range(12)]) + 14 * np.var(
        [gap(row=i) for i in range(15)]
    )
    expected = stats.t.interval(0.95, 11, mmd(first, real) - mmd(second, real), variance**0.5)
    np.testing.assert_allclose(kernel_difference(first, second, real).interval, expected)


def test_the_interval_holds_a_true_zero():
    held = 0
    for seed in range(300):
        noise, real = normal(seed, 2, 32, 6)
        low, high = kernel_difference(noise + 0.5, noise - 0.5, real).interval
        held += low <= 0 <= high
    assert 0.92 <= held / 300 < 1


def test_every_form_of_the_same_pictures_scores_alike(photos, tmp_path):
    for index, photo in enumerate(photos[:16]):
        Image.fromarray(photo).save(tmp_path / f"{index:02d}.png")
    np.savez(tmp_path / "x.npz", x=photos[:16])
    vectors = photos.transpose(0, 3, 1, 2).reshape(40, -1) / 127.5 - 1
    np.savez(tmp_path / "features.npz", features=vectors[:16], model="pixels", size=8)
    forms = [
        photos[:16],
        list(photos[:16] / 255),
        torch.tensor(photos[:16]).permute(0, 3, 1, 2),
        [Image.fromarray(photo) for photo in photos[:16]],
        tmp_path,
        str(tmp_path / "x.npz"),
        tmp_path / "features.npz",
    ]
    scores = [difa.score(form, photos, "pixels") for form in forms]
    assert [each.kd for each in scores] == pytest.approx([mmd(vectors[:16], vectors)] * 7, abs=1e-6)
    assert [each.fd for each in scores] == pytest.approx([scores[0].fd] * 7)
    assert scores[0].fd_floor > 0


def test_unreadable_pictures_are_counted_and_a_small_reference_has_no_floor(photos, tmp_path):
    for index, photo in enumerate(photos[:16]):
        Image.fromarray(photo).resize((8 + index, 12)).save(tmp_path / f"{index}.png")
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.warns(PostprintWarning) as caught:
        found = difa.score(photos, tmp_path, "pixels")
    assert [each.message.code for each in caught] == ["images_skipped", "no_floor"]
    assert (found.n, found.n_reference, found.fd_floor) == (40, 16, None)


def test_a_large_set_is_cut_with_a_warning(photos, monkeypatch):
    monkeypatch.setattr(sources, "MOST", 32)
    with pytest.warns(PostprintWarning, match="images_limited"):
        assert difa.score(photos[:16], photos, "pixels").n_reference == 32


GOOD = {"features": np.zeros((20, 12)), "model": "pixels", "size": 2}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (GOOD | {"size": 4}, "from pixels at size 4, not pixels at 2"),
        (GOOD | {"model": DINOV2}, "from facebook/dinov2-small"),
        (GOOD | {"features": np.zeros((20, 5))}, r"shape \(n, 12\)"),
        (GOOD | {"features": np.full((20, 12), np.nan)}, "NaN"),
        (GOOD | {"features": np.zeros((15, 12))}, "found 15 pictures"),
        ({"features": np.zeros((20, 12))}, "does not say how"),
        ({"arr_0": np.zeros((20, 4, 4))}, "only arr_0"),
        ({"x": np.full((20, 4, 4), -1.0)}, "from 0 to 1"),
    ],
)
def test_a_bad_reference_is_explained(arrays, message, photos, tmp_path):
    np.savez(tmp_path / "real.npz", **arrays)
    with pytest.raises(InputError, match=f"real.npz.*{message}"):
        difa.score(photos, tmp_path / "real.npz", "pixels", image_size=2)


def test_shrinking_does_not_alias():
    stripes = np.zeros((1, 63, 63, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(Encoder("pixels", 7).encode(stripes)).max() < 0.1


@pytest.mark.hub_model(DINOV2)
def test_dinov2_agrees_with_the_models_own_processor():
    from sklearn.datasets import load_sample_image
    from transformers import AutoModel, BitImageProcessorPil

    photo = load_sample_image("flower.jpg")[100:324, 200:424]
    options = {"size": {"shortest_edge": 112}, "do_center_crop": False}
    processor = BitImageProcessorPil.from_pretrained(DINOV2, local_files_only=True, **options)
    model = AutoModel.from_pretrained(DINOV2, local_files_only=True)
    expected = model(**processor(photo, return_tensors="pt")).pooler_output.detach().numpy()
    found = Encoder("dinov2", device="cpu").encode(photo[None])
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_one_picture_is_not_read_as_a_stack_of_its_rows(photos):
    picture = np.vstack(photos)
    for one in (picture, Image.fromarray(picture), torch.from_numpy(picture)):
        with pytest.raises(InputError, match="is one picture"):
            difa.score(one, photos, "pixels")


def test_tensors_are_scored_as_a_pipeline_returns_them(photos):
    tensors = (torch.from_numpy(photos[:16]).permute(0, 3, 1, 2) / 255).bfloat16()
    expected = difa.score(tensors.float().numpy(), photos, "pixels")
    for form in (tensors, list(tensors), tensors.float().requires_grad_()):
        assert difa.score(form, photos, "pixels") == expected
    with pytest.raises(InputError, match="seed: "):
        difa.score(tensors, photos, "pixels", seed=-1)
