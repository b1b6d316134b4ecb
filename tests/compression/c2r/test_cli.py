import shutil

import numpy as np
import pytest
from PIL import Image

from postprint.compression import c2r
from postprint.compression.c2r.algorithm import labeled_images
from postprint.compression.c2r.api import distillation, evaluation
from postprint.compression.c2r.files import sources

SMALL = ["--ipc", 2, "--steps", 3, "--width", 4, "--pool", 1, "--training-steps", 8]
SCORING = ["--attacks", "fgsm", "--seeds", 1, "--json"]


@pytest.fixture
def distill(postprint, brief, tmp_path):
    def run(data, *options):
        out = tmp_path / "set.npz"
        return postprint("c2r", "distill", data, "--out", out, *SMALL, *SCORING, *options)

    return run


def codes(report):
    return {notice["code"] for notice in report["warnings"]} - {"baseline_wins"}


def test_reported_figures_are_those_of_the_saved_file(distill, postprint, folder, tmp_path):
    made = distill(folder, "--eps", "16/255", "--export-images", tmp_path / "export").json
    again = postprint("c2r", "evaluate", tmp_path / "set.npz", folder, *SCORING).json
    keys = ["method", "ipc", "eps", "clean", "robust", "worst_case", "drop_rate", "n_test"]
    assert [again[key] for key in keys] == [made[key] for key in keys]
    assert (made["eps"], made["n_test"], list(made["baselines"])) == (16 / 255, 6, ["random"])
    assert codes(again) == {"held_out_only"}
    small, exported = (
        c2r.DistilledSet.load(tmp_path / "set.npz"),
        sources.read_set(tmp_path / "export")[0],
    )
    assert small.classes == exported.classes == ("one", "two", "zero")
    np.testing.assert_array_equal(exported.pixels, small.images)
    plain = postprint("c2r", "evaluate", tmp_path / "set.npz", tmp_path / "export", *SCORING[:4])
    assert "on 6 test images at eps 16/255" in plain.out


def test_no_test_image_is_used_in_distillation(distill, folder, monkeypatch):
    used, scored, batch = set(), set(), labeled_images.LabeledImages.batch
    make_set = distillation.make_set

    def watching(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(
                labeled_images.LabeledImages, "batch", lambda *x: used.update(x[1]) or batch(*x)
            )
            return make_set(*arguments)

    def scoring(images, recipe, test, *arguments, **options):
        scored.update(test.rows)
        return evaluation.score_set(images, recipe, test, *arguments, **options)

    monkeypatch.setattr(distillation, "make_set", watching)
    monkeypatch.setattr(distillation, "score_set", scoring)
    assert distill(folder).status == 0
    assert (len(used) > 40, len(scored), used & scored) == (True, 6, set())


def test_a_test_split_is_scored_in_files_and_folders(distill, postprint, three, folder, tmp_path):
    (x, y), file = three, tmp_path / "data.npz"
    names = ["zero", "one", "two", "unused"]
    np.savez(file, x_train=x[:50], y_train=y[:50], x_test=x[50:], y_test=y[50:], classes=names)
    assert distill(file).json["n_test"] == 10
    shutil.copytree(folder, tmp_path / "split" / "train")
    shutil.copytree(folder / "two", tmp_path / "split" / "val" / "two")
    assert distill(tmp_path / "split").json["n_test"] == (y == 2).sum()
    found = postprint("c2r", "evaluate", tmp_path / "set.npz", file, "-n", 7, *SCORING).json
    assert found["n_test"] == 7


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_two_uneven_classes_of_mixed_and_corrupt_files_work(distill, tmp_path):
    data = tmp_path / "data"
    for number, mode in enumerate(["RGB", "L", "RGBA", "P", "CMYK", "1", "RGB"]):
        path = data / ("rare" if number == 6 else "common") / f"{number}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5 + 20 * number, 30), (40 * number, 9, 200)).convert(mode).save(path)
    (data / "rare" / "broken.jpg").write_bytes(b"\xff\xd8 cut short")
    report = distill(data, "--image-size", 9, "--plot", tmp_path / "set.png").json
    assert codes(report) == {"images_skipped", "images_converted", "small_classes"}
    assert "broken.jpg" in report["warnings"][0]["message"]
    assert c2r.DistilledSet.load(tmp_path / "set.npz").images.shape == (4, 9, 9, 3)
    assert Image.open(tmp_path / "set.png").format == "PNG"
    found = sources.read_source(data).train
    assert (found.shape, found.pixels[-1, 0, 0].tolist()) == ((32, 32, 3), [240, 9, 200])


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("train", "test", "unlabeled")])
def test_splits_are_never_learned_as_classes(names, distill, folder, tmp_path):
    for name in names:
        shutil.copytree(folder, tmp_path / "splits" / name)
    outcome = distill(tmp_path / "splits")
    assert (outcome.status, "seem to be splits" in outcome.err) == (2, True)


def test_a_class_may_be_named_train_and_a_split_training(folder, tmp_path):
    for name in ("Training", "Testing"):
        shutil.copytree(folder, tmp_path / "splits" / name)
    assert [len(x.classes) for x in sources.read_source(tmp_path / "splits")] == [3, 3]
    (folder / "one").rename(folder / "train")
    (folder / "two").rename(folder / "valley")
    assert sources.read_source(folder).train.classes == ("train", "valley", "zero")


def test_misleading_data_gets_a_warning(distill, postprint, three, folder, tmp_path):
    x, y = three
    np.savez(tmp_path / "leaky.npz", x_train=x, y_train=y, x_test=x[:9], y_test=y[:9])
    np.savez(tmp_path / "dark.npz", x=x // 16, y=y)
    (folder / "none").mkdir()
    expected = {"leaky.npz": "test_overlap", "dark.npz": "dark_images", "data": "classes_skipped"}
    for data, code in expected.items():
        assert codes(distill(tmp_path / data, "--method", "random").json) == {code}
    itself = postprint("c2r", "evaluate", *[tmp_path / "set.npz"] * 2, *SCORING).json
    assert codes(itself) == {"test_overlap"}


def test_class_names_cannot_leave_the_export_folder(three, tmp_path):
    names = np.array(["../up", "A", "a"])[three[1]]
    files = c2r.distill(three[0], names, ipc=1, method="random").export_images(tmp_path / "export")
    assert [file.parent.name for file in files] == ["0__._up", "1_A", "2_a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eps", "8"], "8/255"),
        (["--eps", "1/0"], "such as 8/255"),
        (["--attacks", "pdg"], 'unknown value "pdg"'),
        (["--reading", "x"], "self_attack"),
        (["--plot", "set.bmp"], "unknown format"),
        (["--export-images", "data/more"], "lies in the input"),
        (["--export-images", "."], "already holds other pictures"),
    ],
)
def test_bad_options_stop_before_any_work(options, message, distill, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = distill(folder, *options)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "set.npz").exists()


def test_bad_data_is_explained(distill, folder, three, tmp_path):
    np.savez(tmp_path / "unlabeled.npz", x=three[0])
    np.savez(tmp_path / "named.npz", images=three[0])
    np.savez(tmp_path / "single.npz", x=three[0][:3], y=[0, 1, 2])
    shutil.copytree(folder / "one", tmp_path / "lone" / "one")
    for data, message in {
        "unlabeled.npz": "Save both",
        "named.npz": "Name them x and y",
        "single.npz": "none is left to test on",
        "lone": "only the class",
        "data/one": "outside any sub-folder",
        "missing": "no such file",
    }.items():
        outcome = distill(tmp_path / data)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
