import numpy as np
import pytest
import torch

from postprint import InputError, PostprintWarning
from postprint.alignment.tpop import TPOP, TPOPLogitsProcessor
from postprint.alignment.tpop.algorithm import language_model
from postprint.alignment.tpop.algorithm.decoding import Writer, write
from postprint.alignment.tpop.algorithm.embedding import SelfEmbedder
from postprint.alignment.tpop.api.loading import as_frozen
from postprint.alignment.tpop.claims import baselines
from postprint.alignment.tpop.files.prompts import EVERYDAY

KINDS = ["llama", "gpt2"]
PROMPTS = ["Why?", "How do I keep a houseplant alive in winter?", "Describe a train."]
REWARDS = {
    "token": {},
    "self": {"reward": "neural"},
    "paper": {"reward": "neural", "score": "paper", "top_k": 4, "omega": 30.0},
    "encoder": {"reward": "neural"},
}


def without_ends(frozen, tokens):
    return tokens[: next((i for i, v in enumerate(tokens) if v in frozen.ends), None)]


def generate(frozen, prompts, processors=(), steps=8, **options):
    rows = [frozen.encode(prompt, steps) for prompt in prompts]
    batch = frozen.tokenizer.pad({"input_ids": rows}, return_tensors="pt")
    output = frozen.model.generate(
        **batch, max_new_tokens=steps, logits_processor=list(processors), **options
    )
    return [without_ends(frozen, row) for row in output[:, batch["input_ids"].shape[1] :].tolist()]


def arms(session, prompts, explore=None):
    frozen, limit = session._frozen, session._reward.settings.max_new_tokens
    writers = [Writer(session._reward, frozen.encode(x, limit), explore=explore) for x in prompts]
    write(frozen, writers, limit)
    return [arm.tokens for writer in writers for arm in writer.arms]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reward", ["token", "neural"])
def test_an_empty_profile_or_no_strength_is_greedy_decoding(models, teach, kind, reward):
    frozen = models(kind)
    session = TPOP(frozen.model, frozen.tokenizer, reward=reward, max_new_tokens=8)
    greedy = generate(frozen, PROMPTS)
    assert generate(frozen, PROMPTS, [session.logits_processor()]) == greedy
    assert arms(session, PROMPTS, "ucb")[::2] == greedy
    teach(session)
    assert generate(frozen, PROMPTS, [session.logits_processor(0)]) == greedy
    assert session.generate(PROMPTS[0], strength=0) == frozen.decode(greedy[0])


@pytest.mark.parametrize(("kind", "name"), [*(("llama", x) for x in REWARDS), ("gpt2", "self")])
def test_the_processor_reproduces_the_first_arm(models, encoder, teach, kind, name):
    frozen, options = (
        models(kind),
        REWARDS[name] | ({"encoder": encoder} if name == "encoder" else {}),
    )
    teach(session := TPOP(frozen, max_new_tokens=8, **options))
    processor, expected = session.logits_processor(), arms(session, PROMPTS)
    assert expected != generate(frozen, PROMPTS)
    assert generate(frozen, PROMPTS[:1], [processor]) == expected[:1]
    for _ in range(2):
        assert generate(frozen, PROMPTS, [processor]) == expected
    assert session.generate(PROMPTS[1]) == frozen.decode(expected[1])
    if name != "paper":  # there a duel's first arm also chooses among the second's candidates
        assert arms(session, PROMPTS, "ucb")[::2] == expected


@pytest.mark.parametrize("reward", ["token", "neural"])
@pytest.mark.parametrize("options", [{"num_beams": 3}, {"do_sample": True, "top_k": 0}])
def test_beams_and_samples_keep_to_plausible_tokens(models, teach, reward, options):
    frozen = models("llama")
    teach(session := TPOP(frozen, reward=reward, max_new_tokens=8, top_k=3))
    torch.manual_seed(0)
    replies = generate(frozen, PROMPTS[:2], [session.logits_processor()], **options)
    for prompt, reply in zip(PROMPTS, replies, strict=False):
        logits = frozen.model(torch.tensor([frozen.encode(prompt, 8) + reply])).logits[0]
        top = logits[-len(reply) - 1 : -1].topk(3).indices.tolist()
        assert all(token in row for token, row in zip(reply, top, strict=True))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["token", "paper"])
def test_cached_and_uncached_duels_agree(folders, teach, kind, name):
    frozen = as_frozen(folders(kind))
    frozen.ends = list(range(2, 408, 8))  # so that the arms end at different times
    teach(session := TPOP(frozen, max_new_tokens=8, **REWARDS[name]), EVERYDAY[:6])
    slow = baselines.token_duel if name == "token" else baselines.neural_duel
    prompts = EVERYDAY[10 : 40 if name == "token" else 15]
    duels = [slow(frozen, session._reward, frozen.encode(prompt, 8), 8) for prompt in prompts]
    assert any(len(first) != len(second) for first, second in duels), duels
    expected = [without_ends(frozen, reply) for duel in duels for reply in duel]
    assert arms(session, prompts, "ucb") == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_tree_of_candidates_matches_whole_passes(models, kind):
    frozen, rng = models(kind), np.random.default_rng(0)
    embedder, texts = SelfEmbedder(frozen), [[9, 8, 7]]
    for _ in range(6):
        texts = [[*texts[rng.integers(len(texts))], rng.integers(4, 9)] for _ in range(3)]
        found = embedder.embed([([0, 0, *text], [4, 5, 2]) for text in texts])
        for text, vectors in zip(texts, found, strict=True):
            for whole, vector in zip(([*text, 4], [*text, 5], text), vectors, strict=True):
                mean = frozen.model.base_model(torch.tensor([whole]))[0][0].mean(dim=0).detach()
                np.testing.assert_allclose(vector, mean / mean.norm(), atol=2e-5)
    assert len(embedder._nodes) <= 3 * (len(texts[0]) + 2)


@pytest.mark.parametrize("kind", ["mamba", "bloom"])
def test_other_architectures_duel_but_cannot_be_their_own_encoder(models, kind):
    frozen = models(kind)
    session = TPOP(frozen, max_new_tokens=8)
    assert arms(session, PROMPTS[:2], "ucb")[::2] == generate(frozen, PROMPTS[:2])
    with pytest.raises(InputError, match="`encoder`"):
        TPOP(frozen, reward="neural")


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (2, 3), (3, 4)])
def test_the_twin_for_few_rows_gives_the_same_and_leaves_the_model_alone(shape):
    model = torch.nn.Sequential(
        torch.nn.Linear(5, 4), torch.nn.ReLU(), torch.nn.Linear(4, 3, False)
    )
    before, inputs = [*model.modules()], torch.linspace(-2, 2, 5 * np.prod(shape)).view(*shape, 5)
    twin = language_model._twin(model)
    torch.testing.assert_close(twin(inputs), model(inputs))
    assert [*model.modules()] == before
    assert (twin[0] is model[0], twin[0].weight is model[0].weight) == (False, True)
    assert twin[1] is model[1]


def test_a_second_processor_does_not_read_the_vocabulary_again(models, teach, monkeypatch):
    frozen = models("llama")
    teach(session := TPOP(frozen, max_new_tokens=5))
    expected = session.logits_processor()._bias
    monkeypatch.setattr(type(frozen.tokenizer), "batch_decode", None)
    found = TPOPLogitsProcessor.from_profile(session.profile, frozen.model, frozen.tokenizer)
    assert torch.equal(found._bias, expected)


def test_a_duel_keeps_the_models_repetition_penalty(folders):
    frozen = as_frozen(folders("gpt2"))
    before = generate(frozen, PROMPTS[:1], steps=20)
    frozen.model.generation_config.repetition_penalty = 3.0
    after = generate(frozen, PROMPTS[:1], steps=20)
    assert arms(TPOP(frozen, max_new_tokens=20), PROMPTS[:1]) == after != before


def test_a_model_with_the_old_name_for_its_cache_is_given_one(models):
    frozen, seen = models("llama"), []

    class Old(type(frozen.model)):
        def forward(self, input_ids, past_key_values=None, **options):
            seen.append(input_ids.shape[1])
            output = frozen.model(input_ids, cache=past_key_values, **options)
            return type("Output", (dict,), {"logits": output.logits})(past_key_values=output.cache)

    session = TPOP(Old(frozen.model.config).eval(), frozen.tokenizer, max_new_tokens=8)
    assert arms(session, PROMPTS[:1]) == generate(frozen, PROMPTS[:1])
    assert set(seen[1:]) == {1}


def test_the_replies_come_in_either_order(models):
    session = TPOP(models("llama"), max_new_tokens=5)
    assert {session.ask(x).a == session.generate(x) for x in EVERYDAY[:8]} == {True, False}


def test_identical_replies_are_resampled_once_and_then_skipped(folders, monkeypatch):
    frozen, passes = as_frozen(folders()), []
    frozen.model.lm_head.weight.data *= 1e4
    counting = lambda *arguments: passes.append(write(*arguments))  # noqa: E731
    monkeypatch.setattr("postprint.alignment.tpop.api.session.write", counting)
    session = TPOP(frozen, max_new_tokens=5)
    with pytest.warns(PostprintWarning, match="identical_replies"):
        duel = session.ask("Why?")
    session.tell(duel.id, "a")
    assert (duel.a, len(passes), session.profile.summary()["rounds"]) == (duel.b, 2, 0)


def test_a_saved_profile_steers_as_its_session_does(models, teach, tmp_path):
    frozen = models("gpt2")
    teach(session := TPOP(frozen, profile=tmp_path / "p", max_new_tokens=8))
    processor = TPOPLogitsProcessor.from_profile(tmp_path / "p", frozen.model, frozen.tokenizer)
    expected = arms(session, PROMPTS)
    teach(session, EVERYDAY[3:6], flip=True)
    assert generate(frozen, PROMPTS, [processor]) == expected != arms(session, PROMPTS)


def test_a_long_conversation_loses_its_oldest_turns(models):
    frozen, system = models("gpt2"), {"role": "system", "content": "Be kind."}
    turns = [{"role": ("user", "assistant")[i % 2], "content": EVERYDAY[i]} for i in range(9)]
    with pytest.warns(PostprintWarning, match="turns_dropped"):
        tokens = frozen.encode([system, *turns], 8)
    fitting = [x for i in range(0, 9, 2) if len(x := frozen.render([system, *turns[i:]])) <= 120]
    assert tokens == fitting[0]
    with pytest.raises(InputError, match="Shorten it"):
        frozen.encode("why " * 200, 8)


def test_no_chat_template_means_plain_text(models):
    frozen = models("gpt2", template=None)
    with pytest.warns(PostprintWarning, match="no_chat_template"):
        assert frozen.decode(frozen.encode("Why?", 8)) == "Why?"
