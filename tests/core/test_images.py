import numpy as np
import pytest
from PIL import Image

from postprint import InputError, PostprintWarning
from postprint.core import images
from postprint.core.archives import read_arrays
from postprint.core.images import as_pictures, read_image, read_images, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)


def shade(value):
    return np.full((2, 2, 3), value, dtype=np.uint8)


def test_a_written_picture_reads_back(tmp_path):
    np.testing.assert_array_equal(read_image(write_image(tmp_path / "a.png", PIXELS)), PIXELS)


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown after a quarter turn clockwise
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("image", "color"),
    [
        (Image.new("L", (1, 1), 7), [7, 7, 7]),
        (Image.new("RGBA", (1, 1), (9, 9, 9, 0)), [255, 255, 255]),
        (Image.new("CMYK", (1, 1), (255, 0, 0, 0)), [0, 255, 255]),
        (Image.fromarray(np.array([[100 * 257]], dtype=np.uint16)), [100, 100, 100]),
    ],
    ids=["gray", "transparent", "print", "16 bits"],
)
def test_every_mode_gives_the_color_that_a_viewer_shows(tmp_path, image, color):
    image.save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif").tolist() == [[color]]


def test_a_cut_or_oversized_picture_is_refused(tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.png", PIXELS)
    (tmp_path / "cut.png").write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match=r"cut\.png: damaged"):
        read_image(tmp_path / "cut.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 23)
    with pytest.raises(InputError, match="over 23 pixels"):
        read_image(path)


def test_sub_folders_are_classes_and_bad_files_are_counted(tmp_path):
    for name, value in {
        "cat/1.PNG": 1,
        "cat/deep/2.png": 2,
        "ant/3.png": 3,
        ".git/4.png": 4,
    }.items():
        write_image(tmp_path / name, shade(value))
    (tmp_path / "ant" / "broken.jpg").write_text("no picture")
    (tmp_path / "ant" / "._3.png").write_text("left by macOS")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    with pytest.warns(PostprintWarning, match="skipped 1 .* of 4 files: ant/broken.jpg"):
        found = read_images(tmp_path, prepare=np.max)
    assert (found.items, found.labels.tolist()) == ([3, 1, 2], [0, 1, 1])
    assert found.classes == ("ant", "cat")


def test_a_loose_picture_turns_labels_off_with_a_warning(tmp_path):
    write_image(tmp_path / "cat" / "1.png", PIXELS)
    write_image(tmp_path / "grid.png", PIXELS)
    with pytest.warns(PostprintWarning, match="labels_ignored"):
        assert read_images(tmp_path).labels is None


@pytest.mark.parametrize("form", ["folder", "set.npz"])
def test_a_limit_draws_from_all_classes_and_keeps_labels_aligned(tmp_path, form):
    values = np.arange(40)
    np.savez(tmp_path / "set.npz", x=np.stack([shade(each) for each in values]), y=values // 20)
    for value in values:
        write_image(tmp_path / "folder" / str(value // 20) / f"{value:02}.png", shade(value))
    found = read_images(tmp_path / form, prepare=np.max, limit=10, seed=1)
    assert found.labels.tolist() == [value // 20 for value in found.items]
    assert (len(found.items), set(found.labels), found.classes) == (10, {0, 1}, ("0", "1"))
    assert found.items != read_images(tmp_path / form, prepare=np.max, limit=10, seed=2).items


def test_any_usual_layout_gives_the_same_pictures():
    for values in (PIXELS[None], PIXELS[None] / 255, PIXELS.transpose(2, 0, 1)[None].astype(int)):
        np.testing.assert_array_equal(as_pictures(values, place="x"), PIXELS[None])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": PIXELS[None]}, 'no array "x", only pictures'),
        ({"x": np.zeros((3, 5))}, r"found shape \(3, 5\)"),
        ({"x": PIXELS[None] / 127.5 - 1}, "Rescale"),
        ({"x": np.full((1, 2, 2), np.nan)}, "Rescale"),
        ({"x": PIXELS[None], "y": [1, 2]}, "one label for each of 1"),
        ({"x": PIXELS[None], "y": [1], "classes": ["cat"]}, "Number them from 0"),
        ({"x": np.array([{}])}, "Python objects"),
        ({}, "holds no arrays"),
    ],
)
def test_a_bad_archive_names_its_fault(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_images(tmp_path / "a.npz")


def test_an_archive_cut_anywhere_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=PIXELS)
    content = (tmp_path / "a.npz").read_bytes()
    for length in range(0, len(content), 9):
        (tmp_path / "cut.npz").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.npz"):
            read_arrays(tmp_path / "cut.npz")
