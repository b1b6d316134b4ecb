import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch import nn

from postprint.core.errors import InputError
from postprint.core.images import read_image
from postprint.models.encoders import MINILM, TextEncoder
from postprint.models.hub import load_image_processor
from postprint.representation.brains import extract
from postprint.representation.brains.files import networks
from postprint.representation.brains.files.stimuli import read_stimuli

SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}


def pictures(study):
    return np.stack([read_image(study.folder / f"images/{name}.png") for name in study.ids])


def assert_same(first, second):
    assert (first.stimulus_ids, first.depths) == (second.stimulus_ids, second.depths)
    for name, values in first.layers.items():
        np.testing.assert_allclose(values, second.layers[name], atol=1e-5)


@pytest.fixture
def vit(tmp_path):
    torch.manual_seed(0)
    model = transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=2, **SIZES))
    model.save_pretrained(tmp_path / "vit")
    settings = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    (tmp_path / "vit/preprocessor_config.json").write_text(settings)
    return model.eval(), tmp_path / "vit"


def test_hidden_states_are_pooled_as_asked(study, vit):
    model, folder = vit
    inputs = load_image_processor(folder)(list(pictures(study)), return_tensors="pt")
    with torch.no_grad():
        state = model(**inputs, output_hidden_states=True).hidden_states[1].numpy()
    cells = state[:, 1:].reshape(12, 4, 2, 4, 2, 8).mean(axis=(2, 4)).transpose(0, 3, 1, 2)
    for pool, expected in {"mean": state.mean(1), "cls": state[:, 0], "grid4": cells}.items():
        found = extract(folder, study.stimuli, pool=pool, layers=["layer_1"])
        assert (found.depths, found.modality) == ({"layer_1": 0.5}, "vision")
        np.testing.assert_allclose(found.layers["layer_1"], expected.reshape(12, -1), atol=1e-5)
    with pytest.raises(InputError, match=r"no layer 7\. Choose from: layer_0, layer_1, layer_2"):
        extract(folder, study.stimuli, layers=["7"])
    with pytest.raises(InputError, match="is no language model"):
        extract(folder, study.stimuli, modality="language")


def test_row_order_and_batch_size_change_nothing(study, vit):
    shuffled = study.folder / "shuffled.csv"
    pd.read_csv(study.stimuli).sample(frac=1, random_state=0).to_csv(shuffled, index=False)
    assert_same(extract(vit[1], study.stimuli), extract(vit[1], shuffled, batch_size=5))


def test_an_untrained_copy_follows_its_seed(study, vit):
    for model, options in ((vit[1], {}), (study.model, {"revision": "a"})):
        trained = extract(model, study.stimuli, **options)
        first, again, other = (
            extract(model, study.stimuli, untrained=True, seed=x, **options) for x in (5, 5, 6)
        )
        assert_same(first, again)
        assert first.model.endswith("(untrained)")
        last = list(first.layers)[-1]
        assert not np.allclose(first.layers[last], other.layers[last])
        assert not np.allclose(first.layers[last], trained.layers[last])


def test_a_folders_revision_is_a_sub_folder(study, vit):
    assert_same(
        extract(study.folder, study.stimuli, revision="vit"), extract(vit[1], study.stimuli)
    )
    with pytest.raises(InputError, match='no sub-folder "step1"'):
        extract(vit[1], study.stimuli, revision="step1")
    before = networks.fingerprint(str(vit[1]), "", 0)
    nn.init.zeros_(vit[0].layernorm.weight)
    vit[0].save_pretrained(vit[1])
    assert networks.fingerprint(str(vit[1]), "", 0) != before


def test_a_module_is_read_in_evaluation_mode_and_left_as_it_was(study):
    head = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    model = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.BatchNorm2d(4), head, nn.ReLU(inplace=True))
    head.eval()
    found = extract(model, study.stimuli)
    assert (model.training, head.training, model[1].num_batches_tracked) == (True, False, 0)
    assert found.depths == {"0": 0.2, "1": 0.4, "2": 0.8, "3": 1.0}
    with torch.no_grad():
        expected = model.eval()[:3](torch.tensor(pictures(study)).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(found.layers["2"], expected, atol=1e-5)
    assert list(extract(model, study.stimuli, layers=["2.0"]).layers) == ["2.0"]
    with pytest.raises(InputError, match="no cls token"):
        extract(model, study.stimuli, pool="cls")
    with pytest.raises(InputError, match="failed on the stimuli"):
        extract(model, study.stimuli, preprocess=lambda pixels: torch.zeros(3, 2, 2))


class Rearranged(nn.Module):
    def __init__(self, rearrange):
        super().__init__()
        self.forward = rearrange


def test_maps_are_pooled_over_space_wherever_their_channels_are(study):
    convolution = nn.Conv2d(3, 6, 4, 4)
    last = Rearranged(lambda x: x.permute(0, 2, 3, 1))
    model = nn.Sequential(convolution, last, Rearranged(lambda x: x.flatten(1, 2)))
    for pool in ("mean", "grid4"):
        first, *others = extract(model, study.stimuli, pool=pool).layers.values()
        np.testing.assert_allclose(others, [first] * 2, atol=1e-5)
    with pytest.raises(InputError, match="no cls token"):
        extract(model, study.stimuli, pool="cls", layers="2")


@pytest.mark.hub_model(MINILM)
def test_text_is_averaged_over_tokens_and_then_over_captions(study):
    captions = ["a dog", "an old brown dog asleep on a porch", "a red bus"]
    found = extract(MINILM, {"id": ["x", "x", "y"], "caption": captions})
    vectors = TextEncoder().encode(captions)  # padded, and masked
    np.testing.assert_allclose(
        found.layers["layer_6"], [vectors[:2].mean(0), vectors[2]], atol=1e-5
    )
    with pytest.raises(InputError, match=r'1 of 2 stimuli have no caption \(y\).*"caption"'):
        extract(MINILM, {"id": ["x", "y"], "caption": ["a dog", ""]})


def test_nsds_pictures_are_counted_from_one(study):
    with h5py.File(brick := study.folder / "nsd_stimuli.hdf5", "w") as file:
        file["imgBrick"] = pictures(study)
    found = extract(study.model, brick, revision="a", ids=[12, 1])
    expected = extract(study.model, study.stimuli, revision="a").layers["block2"][[11, 0]]
    np.testing.assert_allclose(found.layers["block2"], expected, atol=1e-5)


def test_captions_are_read_without_their_odd_spaces():
    table = {"id": ["a"], "caption": ["a\N{NO-BREAK SPACE}red\n bus"]}
    assert read_stimuli(table).captions == (("a red bus",),)


def test_bad_stimuli_and_features_are_refused(study):
    with pytest.raises(InputError, match=r'row 1, column "image": the id "a" already has'):
        extract(study.model, {"id": ["a", "a"], "image": ["1.png", "2.png"]})
    with pytest.raises(InputError, match=r"gone\.png: no such file"):
        extract(study.model, {"id": ["a"], "image": ["gone.png"]}, revision="a")
    with pytest.raises(InputError, match="Its one argument is the revision"):
        extract(study.model, study.stimuli)
    np.savez(path := study.folder / "own.npz", conv=np.ones((3, 2)))
    with pytest.raises(InputError, match="never joined by position"):
        extract(path)
    np.savez(path, conv=np.ones((3, 2)), stimulus_ids=[1, 2])
    with pytest.raises(InputError, match=r"2 stimulus ids, found float64 of shape \(3, 2\)"):
        extract(path)
