import dataclasses
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

from postprint import InputError, PostprintWarning
from postprint.core.progress import showing_progress
from postprint.representation import worlds
from postprint.representation.worlds import Task, WorldModel
from postprint.representation.worlds.algorithm import evaluation, networks
from postprint.representation.worlds.algorithm.questions import Question, calibrate
from postprint.representation.worlds.algorithm.sampling import draw
from postprint.representation.worlds.algorithm.tokenization import make_format
from postprint.representation.worlds.algorithm.training import Fitter, draw_chunk
from postprint.representation.worlds.api import training
from postprint.representation.worlds.api.task_lookup import find_tasks
from postprint.representation.worlds.options import SIZES

FORMATS = Path(__file__).parents[3] / "formats"
ALL = find_tasks("all")

pytestmark = pytest.mark.filterwarnings("ignore:.*text_on_cpu")


def setup(world, size, name):
    format = make_format(name, world.tokens, [calibrate(world.positions, task) for task in ALL])
    return networks.build(size, SIZES[size].shape, format, 0), format


def weights(model):
    return torch.cat([each.flatten() for each in model._network.state_dict().values()])


@pytest.mark.parametrize("name", ["compact", "text"])
def test_the_packed_loss_and_gradients_are_those_of_torchs_attention(world, name):
    network, format = setup(world, "small", name)
    batch = draw_chunk(format, world.positions, ALL, SIZES["small"], 0, 0)[:24]
    losses = network.loss(batch), networks.Decoder.loss(network, batch)
    ours, expected = (torch.autograd.grad(x, list(network.parameters())) for x in losses)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(ours, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(("size", "name"), [("small", "compact"), ("paper", "text")])
def test_a_later_token_never_changes_an_earlier_logit(tiny, world, size, name):
    network, _ = setup(world, size, name)
    tokens = torch.tensor([[11, 30, 31, 10, 4, 2], [11, 30, 31, 9, 7, 7]])
    first, second = (network(tokens, torch.full((6,), row), torch.arange(6)) for row in (0, 1))
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


def test_the_second_digit_follows_the_models_own_first(world):
    _, format = setup(world, "small", "compact")

    class Counting:  # answers 3 after "=", and then one more than the last token
        device = "cpu"

        def __call__(self, tokens, rows, places):
            last = tokens[rows, places]
            return torch.eye(format.outputs)[torch.where(last < 10, last + 1, 3)]

    found = evaluation.answer(Counting(), format, "distance", np.array([[0, 1], [5, 9]]))
    assert found == pytest.approx([0.345 * format.questions["distance"].cap] * 2)


@pytest.mark.parametrize("name", ["compact", "text"])
def test_true_answers_parse_back_and_others_do_not(world, name):
    _, format = setup(world, "small", name)
    for group in draw(world.positions, ALL, 70, np.random.default_rng(0)):
        rows, asked = format.encode(group), format.prompts(group.task, group.entities)
        parsed = format.parse(group.task, rows.tokens[:, asked.lengths[0] :])
        question = format.questions[group.task]
        if question.labels:
            assert parsed.tolist() == group.answers.tolist()
        else:
            slack = 0.5 if name == "text" else question.cap / 200
            assert np.median(np.abs(parsed - group.answers)) <= slack
        garbled = format.parse(group.task, np.full((2, 2), 10))
        assert evaluation.score(question, garbled, np.resize(group.answers, 2)).unparseable == 1


def test_an_unparseable_answer_is_the_worst_and_chance_is_the_best_constant():
    number = Question("n", (2, 2), cap=100.0)
    found = evaluation.score(number, np.array([np.nan, 20, 60, 70]), np.array([10.0, 20, 60, 80]))
    assert (found.value, found.chance, found.unparseable) == (25, 27.5, 0.25)
    label = Question("c", (2, 2), ("A", "B"))
    found = evaluation.score(label, np.array(["", "A", "B", "B"]), np.array(list("AAAB")))
    assert (found.value, found.chance, found.unparseable) == (0.5, 0.75, 0.25)


def test_a_map_forms_and_the_model_answers(model, world):
    found, scores = worlds.probe(model), model.evaluate(200)
    assert found.r2 > 0.85
    assert all(max(row["control_r2"], row["shuffled_r2"]) < 0.15 for row in found.layers)
    assert scores["distance"].value < scores["distance"].chance / 2
    west, east = (world.ids[row] for row in world.positions[:, 0].argsort()[[0, -1]])
    assert "E" in model.ask("compass", west, east)
    assert model.ask("distance", west, east) > 2500
    for arguments, message in [
        (("distance", "p1", "p99"), 'unknown entity "p99"'),
        (("angle", "p1", "p2"), 'unknown value "angle"'),
        (("perimeter", "p1"), "expected 2 to 5 entities"),
        (("distance", "p1", "p1"), "given twice"),
    ]:
        with pytest.raises(InputError, match=message):
            model.ask(*arguments)


def test_the_probe_finds_a_planted_map_and_nothing_in_noise():
    world, rng = worlds.World.cities(200), np.random.default_rng(0)
    noise = rng.normal(size=(200, 48))
    planted = 1e-6 * (world.positions @ rng.normal(size=(2, 48)) + noise)
    found = worlds.probe([noise, planted, np.ones((200, 48))], world)
    assert (found.layer, found.r2) == (1, pytest.approx(1, abs=1e-4))
    assert max(found.layers[0]["r2"], found.layers[1]["shuffled_r2"], found.layers[2]["r2"]) <= 0.05
    assert LinearRegression().fit(noise, world.positions).score(noise, world.positions) > 0.15
    eigenvalues = np.linalg.eigvalsh(np.cov(noise.T))
    assert found.layers[0]["rank"] == pytest.approx(eigenvalues.sum() ** 2 / sum(eigenvalues**2))
    with pytest.raises(InputError, match=r"shape \(200, width\)"):
        worlds.probe(noise[:50], world)


def test_a_resumed_run_equals_an_unbroken_one(tiny, world, tmp_path, monkeypatch):
    whole = worlds.train(world, "all", steps=14, device="cpu")
    step, taken = Fitter.step, []

    def interrupted(self, batch):
        taken.append(self.done)
        if len(taken) == 11:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch)

    monkeypatch.setattr(Fitter, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        worlds.train(world, "all", steps=14, device="cpu", out=tmp_path)
    with pytest.raises(InputError, match="no finished model"):
        WorldModel.load(tmp_path)
    for _ in range(2):  # the second time it is only loaded
        resumed = worlds.train(world, "all", steps=14, device="cpu", out=tmp_path)
        assert torch.equal(weights(resumed), weights(whole))
        assert (resumed.history, taken) == (whole.history, list(range(14)))
    with pytest.raises(InputError, match="steps was 14 and is now 15"):
        worlds.train(world, "all", steps=15, out=tmp_path)


def test_a_folder_is_not_reused_for_changed_code_or_over_a_saved_model(
    tiny, world, model, tmp_path
):
    first, second = (Task("mine", 1, lambda p, k=k: p[:, 0, k], "number") for k in (0, 1))
    worlds.train(world, first, steps=1, out=tmp_path / "run")
    with pytest.raises(InputError, match="tasks was"):
        worlds.train(world, second, steps=1, out=tmp_path / "run")
    loaded = WorldModel.load(tmp_path / "run")
    assert loaded.representations().shape == (40, 12)
    with pytest.raises(InputError, match="register_task"):
        loaded.evaluate()
    model.save(tmp_path / "kept")
    with pytest.raises(InputError, match="holds another model"):
        worlds.train(world, first, steps=1, out=tmp_path / "kept")
    assert torch.equal(weights(WorldModel.load(tmp_path / "kept", device="cpu")), weights(model))


def test_the_papers_model_takes_steps(world, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(f"{draw_chunk.__module__}.CHUNK", 2)
    chunk = training.draw_chunk
    monkeypatch.setattr(training, "draw_chunk", lambda *given: chunk(*given)[:4])
    with pytest.warns(PostprintWarning, match="text_on_cpu"), showing_progress():
        model = worlds.train(world, "distance", size="paper", steps=1, device="cpu", out=tmp_path)
    assert "will take about" in capsys.readouterr().err
    config = model._network.body.config
    shape = config.num_hidden_layers, config.hidden_size, config.intermediate_size
    assert (config.model_type, shape, model.headline_layer) == ("qwen2", (6, 128, 512), 5)
    features = WorldModel.load(tmp_path, device="cpu").representations()
    text = torch.tensor([list(f"\x02dist({world.tokens[7]},".encode())])
    expected = model._network.streams(text)[5][0, -2:].flatten().detach()
    np.testing.assert_allclose(features[7], expected, atol=1e-4)
    assert model.evaluate(4)["distance"].unparseable == 1


def test_the_papers_epochs_repeat_one_data_set(tiny, world):
    size, (_, format) = (
        dataclasses.replace(SIZES["paper"], rows_per_task=64),
        setup(world, "small", "text"),
    )
    chunks = [
        draw_chunk(format, world.positions, ALL[:1], size, 0, x).tokens.tolist() for x in range(4)
    ]
    assert sorted(chunks[0] + chunks[1]) == sorted(chunks[2] + chunks[3])
    assert sorted(chunks[0]) != sorted(chunks[1])


def test_a_pretrained_model_is_read_at_the_names_last_token(world, tmp_path):
    import tokenizers
    import transformers

    words = {word: number for number, word in enumerate(["?", "in", "today", *world.names])}
    reader = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    reader.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=reader).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    network = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=43, **sizes, **heads))
    network.embed_tokens.weight.data[3:, :2] = torch.tensor(world.positions / 1000)
    network.save_pretrained(tmp_path)
    found = worlds.probe_pretrained(tmp_path, world, template="in {name} today")
    assert (found.layer, found.r2) == (0, pytest.approx(1, abs=1e-4))
    assert found.layers[0]["control_r2"] < 0.15
    with pytest.raises(InputError, match="must hold"):
        worlds.probe_pretrained(tmp_path, world, template="{city}")


def test_released_files_open():
    small = WorldModel.load(FORMATS / "worlds.model-small.v1.safetensors")
    paper = WorldModel.load(FORMATS / "worlds.model-paper.v1.safetensors")
    assert small.evaluate(50)["distance"].value == pytest.approx(311.1, rel=0.02)
    assert np.abs(paper.representations()).mean() == pytest.approx(0.10594, rel=1e-3)
