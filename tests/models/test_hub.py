import errno
import json

import pytest

from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError
from postprint.models import hub
from postprint.models.hub import load_model, load_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def saved(tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16, n_positions=8)
    model = transformers.GPT2Model(config).to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    return model


def test_a_folder_loads_quietly_in_float32(saved, tmp_path, capfd):
    capfd.readouterr()
    verbosity = transformers.logging.get_verbosity()
    model = load_model(tmp_path, device="cpu")
    assert model.dtype == torch.float32
    assert not model.training
    assert torch.equal(model.wte.weight, saved.wte.weight.float())
    assert capfd.readouterr() == ("", "")
    assert transformers.logging.get_verbosity() == verbosity


def test_a_head_without_weights_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match=r"no weights for score\.weight"):
        load_model(tmp_path, architecture="AutoModelForSequenceClassification", device="cpu")


def test_a_model_is_built_as_it_was_saved(saved, tmp_path):
    transformers.GPT2LMHeadModel(saved.config).save_pretrained(tmp_path)
    assert hub.saved_architecture(tmp_path) == "GPT2LMHeadModel"
    assert hub.build_model(tmp_path).lm_head.weight.shape == (16, 8)

    configuration = json.loads((tmp_path / "config.json").read_text())
    configuration["architectures"] = ["pipeline"]  # in transformers, but no model
    (tmp_path / "config.json").write_text(json.dumps(configuration))
    assert type(hub.build_model(tmp_path)) is transformers.GPT2Model


def test_an_image_processor_loads_from_a_folder(tmp_path):
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 4, "width": 6}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    picture = torch.zeros(9, 9, 3, dtype=torch.uint8).numpy()
    assert hub.load_image_processor(tmp_path)(picture)["pixel_values"][0].shape == (3, 4, 6)


def test_a_single_file_is_not_downloaded_when_offline():
    with pytest.raises(UnavailableError, match="POSTPRINT_OFFLINE"):
        hub.download_file("postprint/absent", "model.safetensors")


def test_a_model_cannot_run_its_own_code(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Own", "AutoModel": "own.Own"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="code of its own"):
        load_model(tmp_path, device="cpu")
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_are_bad_input(saved, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        load_model(tmp_path, device="cpu")


@pytest.mark.parametrize("name", ["./missing", "a/b/c", "", pytest.param("x" * 5000, id="long")])
def test_a_missing_folder_is_not_sought_on_the_hub(name):
    with pytest.raises(InputError, match="no such folder"):
        load_tokenizer(name)


def test_a_file_of_weights_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pt").write_bytes(b"weights")
    with pytest.raises(InputError, match="found a file"):
        load_model("model.pt", device="cpu")


def test_offline_a_model_that_was_never_downloaded_is_unavailable():
    with pytest.raises(UnavailableError, match="POSTPRINT_OFFLINE"):
        load_model("postprint-tests/absent", device="cpu")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    with pytest.raises(UnavailableError, match=r"\.\[hf\]"):
        load_tokenizer(CHAT_MODEL)


@pytest.mark.hub_model(CHAT_MODEL)
def test_a_tokenizer_loads_by_name():
    tokenizer = load_tokenizer(CHAT_MODEL)
    assert tokenizer.decode(tokenizer.encode("branch and bound")) == "branch and bound"


@pytest.mark.hub_model("sentence-transformers/all-MiniLM-L6-v2")
def test_a_revision_is_not_replaced_by_the_main_one():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    commit = hub.download_file(name, "config.json").parent.name
    assert hub.download_file(name, "config.json", revision=commit).is_file()
    for load in (load_model, load_tokenizer):
        with pytest.raises(UnavailableError, match="not downloaded yet"):
            load(name, revision="step1000")


def test_a_read_only_hub_cache_is_told_from_a_wrong_name():
    class Loader:
        @staticmethod
        def from_pretrained(name, **options):
            raise OSError(errno.EROFS, "Read-only file system", "/home/.cache/huggingface")

    with pytest.raises(UnavailableError, match=r"Read-only.*\nSet HF_HOME"):
        hub.load_pretrained(Loader, "owner/model")
