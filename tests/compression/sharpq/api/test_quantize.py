import copy
import warnings

import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from postprint import InputError, PostprintWarning
from postprint.compression import sharpq
from postprint.compression.sharpq.algorithm import planning, reconstruction
from postprint.compression.sharpq.algorithm.losses import Objective
from postprint.compression.sharpq.algorithm.quantizers import ActivationQuantizer
from postprint.compression.sharpq.algorithm.tracing.layers import quantized_layers
from postprint.compression.sharpq.options import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*low_(agreement|quality)")


def same_state(first, second):
    one, other = first.state_dict(), second.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


@pytest.mark.parametrize("method", [each for each in METHODS if each != "rtn"])
def test_each_method_beats_rounding_and_stays_on_its_grids(method, cnn, pictures):
    before = copy.deepcopy(cnn.train())
    options = {"weight_bits": 2, "act_bits": 4, "steps": 24, "evaluation": pictures}
    result = sharpq.quantize(cnn, pictures, method=method, **options)
    rounded = sharpq.quantize(cnn, pictures, method="rtn", **options)
    assert result.report["kl"] < 0.9 * rounded.report["kl"]
    assert same_state(cnn, before)
    assert cnn.training
    assert type(result.model) is type(cnn)
    assert [each["weight_bits"] for each in result.report["layers"]] == [8, 2, 2, 2, 2, 8]

    inputs = []
    result.model[3].first.register_forward_hook(lambda _, args, __: inputs.append(args[0]))
    result.model(pictures)
    assert 2 < len(inputs[0].unique()) <= 16
    assert all(2 <= len(row.unique()) <= 4 for row in result.model[3].first.weight)


def test_rectification_keeps_the_function_and_rescues_uneven_channels():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)))
    with torch.no_grad():
        model[0].weight[0] *= 40
        model[1].weight[:, 0] /= 40
    inputs = torch.randn(128, 8)
    plain, rectified = (sharpq.quantize(model, inputs, method="rtn", har=x) for x in (False, True))
    assert rectified.report["relative_error"] < 0.5 * plain.report["relative_error"]

    for layer in quantized_layers(rectified.model):  # take the rounding away, and leave r
        original = model.get_submodule(layer.name).weight.detach()
        layer.quantizer.input = None
        layer.set_matrix(layer.rescaled(original, layer.quantizer.divisor))
    assert (rectified.model(inputs) - model(inputs)).abs().max() < 1e-4


def test_a_weight_that_is_also_read_directly_is_not_rectified():
    class Reading(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x) + x @ self[0].weight.T)

    torch.manual_seed(0)
    model, inputs = Reading(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(64, 8)
    with pytest.warns(PostprintWarning, match="har_skipped"):
        result = sharpq.quantize(model, inputs * torch.logspace(-1, 1, 8), steps=2)
    assert result.report["relative_error"] < 0.05


@pytest.mark.parametrize("kind", ["vit", "bert", "gpt2", "llama", "mamba"])
def test_transformers_models_are_accounted_for_and_reload(kind, make_transformer, tokens, tmp_path):
    model = make_transformer(kind)
    inputs = {"pixel_values": torch.randn(36, 3, 8, 8)} if kind == "vit" else tokens
    result = sharpq.quantize(model, inputs, weight_bits=7, act_bits=8, steps=2)
    report = result.report
    assert report["relative_error"] < 0.15
    assert len([block for block in report["blocks"] if block["layers"] > 1]) == 2

    kinds = ("Linear", "Conv1d", "Conv2d", "Conv1D", "Embedding")
    layers = {name for name, each in model.named_modules() if type(each).__name__ in kinds}
    tied = {"transformer.wte", "backbone.embeddings"}  # listed as the head
    assert {each["name"] for each in report["layers"]} == layers - tied
    matrices = sum(each.numel() for each in model.parameters() if each.ndim > 1)
    assert sum(each["weights"] for each in report["layers"] + report["left_in_float"]) == matrices
    unreached = {x["name"].rpartition(".")[2] for x in report["layers"] if x["act_bits"] is None}
    unreached = {name for name in unreached if "embed" not in name and name != "wpe"}
    assert unreached == ({"conv1d", "dt_proj"} if kind == "mamba" else set())
    quantizers = [
        x for x, each in result.model.named_modules() if type(each) is ActivationQuantizer
    ]
    assert sum(".operands." in name for name in quantizers) == (0 if kind == "mamba" else 8)

    loaded = sharpq.load(result.save(tmp_path))
    assert type(loaded) is type(model)
    assert torch.equal(loaded(**inputs).logits, result.model(**inputs).logits)
    assert getattr(loaded.config, "use_cache", None) == getattr(model.config, "use_cache", None)


def test_mamba_learns_the_weights_that_it_reads_directly(make_transformer, tokens):
    model = make_transformer("mamba")
    rounded, learned = (
        sharpq.quantize(model, tokens, weight_bits=2, method=method, steps=4).model.backbone
        for method in ("rtn", "sharpq")
    )
    for name in ("layers.0.mixer.conv1d.weight", "layers.0.mixer.dt_proj.weight"):
        assert not torch.equal(rounded.get_parameter(name), learned.get_parameter(name))


def test_padding_has_no_effect_and_lengths_may_vary(make_transformer, tokens):
    model = make_transformer("gpt2")
    repadded = {**tokens, "input_ids": tokens["input_ids"] * tokens["attention_mask"]}
    shorter = {key: value[:, :3] for key, value in tokens.items()}
    first, second = (sharpq.quantize(model, [x, shorter], steps=2) for x in (tokens, repadded))
    assert same_state(first.model, second.model)
    assert first.model.lm_head.weight is first.model.transformer.wte.weight
    with pytest.raises(InputError, match="fimaq needs samples of one shape"):
        sharpq.quantize(model, [tokens, shorter], method="fimaq")


@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_own_attention_is_listed_as_float(batch_first):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    report = sharpq.quantize(model, torch.randn(50, 3, 8), steps=2, skip=["*.1.linear1"]).report
    assert {each["name"]: each["reason"] for each in report["left_in_float"][2:]} == {
        "layers.1.self_attn.in_proj_weight": "held by MultiheadAttention",
        "layers.1.self_attn": "attention products",
        "layers.1.linear1": "skipped",
    }
    assert (report["kl"], report["agreement"]) == (None, None)


def test_an_interrupted_run_resumes_to_the_same_model(cnn, pictures, tmp_path, monkeypatch):
    whole = sharpq.quantize(cnn, pictures, steps=5)
    improve, started = reconstruction.improve, []

    def interrupt_the_third(*args, **kwargs):
        started.append(None)
        if len(started) == 3:
            raise KeyboardInterrupt
        return improve(*args, **kwargs)

    monkeypatch.setattr(reconstruction, "improve", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        sharpq.quantize(cnn, pictures, steps=5, out=tmp_path)
    with pytest.raises(InputError, match="calibration was"):
        sharpq.quantize(cnn, pictures + 1, steps=5, out=tmp_path)
    for _ in range(2):  # the second finds it finished
        assert same_state(sharpq.quantize(cnn, pictures, steps=5, out=tmp_path).model, whole.model)
        assert len(started) == 5
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.parametrize("method", METHODS)
def test_dead_channels_and_zero_gradients_end_no_run(method, cnn, pictures):
    with torch.no_grad():
        cnn[3].first.weight.zero_()
        cnn[6].weight.zero_()
    with warnings.catch_warnings(action="error"):
        result = sharpq.quantize(cnn, pictures, method=method, steps=2, har=True)
    assert result.report["relative_error"] < 0.05


def test_a_block_that_diverges_keeps_its_rounding(cnn, pictures, monkeypatch):
    monkeypatch.setattr(Objective, "slope", lambda self, index, error: error * torch.nan)
    with pytest.warns(PostprintWarning, match="block_diverged"):
        result = sharpq.quantize(cnn, pictures, method="qdrop", steps=1)
    assert torch.equal(
        result.model(pictures), sharpq.quantize(cnn, pictures, method="rtn").model(pictures)
    )


def test_half_precision_weights_only_and_tied_layers(tmp_path):
    def build():
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4)))
        model[2].weight = model[1].weight
        return model.bfloat16()

    torch.manual_seed(0)
    inputs = torch.randn(64, 8)
    with torch.inference_mode():
        result = sharpq.quantize(build(), inputs.bfloat16(), act_bits=None, steps=2)
    loaded = sharpq.load(result.save(tmp_path), build())
    assert loaded[1].weight is loaded[2].weight
    assert torch.equal(loaded(inputs), result.model(inputs))
    assert result.report["bytes_original"] == 2 * (3 * 64 + 4 * 8)
    assert not any(isinstance(each, ActivationQuantizer) for each in loaded.modules())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "no samples"),
        ({"calibration": torch.zeros(0, 1, 4, 4)}, "no samples"),
        ({"calibration": ["a picture"]}, "found a str with no tensor"),
        ({"calibration": torch.full((40, 1, 4, 4), torch.nan)}, "NaN or infinity"),
        ({"calibration": torch.zeros(40, 3, 4, 4)}, r"fails on inputs of \(1, 3, 4, 4\)"),
        ({"evaluation": torch.zeros(4, 1, 5, 5)}, "evaluation: the model fails"),
        ({"evaluation": (torch.zeros(2, 1, 4, 4), torch.tensor([0, 5]))}, "has 5 classes"),
        ({"weight_bits": 1}, "weight_bits: .* from 2 to 8, found 1"),
        ({"act_bits": 9}, "act_bits: .* from 2 to 8, found 9"),
        ({"act_bits": 2.5}, "expected a whole number"),
        ({"steps": 0}, "steps: .* found 0"),
        ({"group_size": 20}, "Give one of 16, 32"),
        ({"group_size": 256}, "no linear layer or embedding has rows"),
        ({"samples": 0}, "samples: .* found 0"),
        ({"act_bits": "Auto"}, "act_bits"),
        ({"method": "qdorp"}, 'Did you mean "qdrop"'),
        ({"skip": "3.frist"}, 'Did you mean "3.first"'),
        ({"skip": ["1"]}, "holds no layer"),
        ({"skip": ["*"]}, "leaves no layer"),
        ({"blocks": ["layer*"]}, "matches no module"),
        ({"model": nn.ReLU()}, "has no Linear"),
        ({"model": "resnet"}, "expected a torch.nn.Module"),
    ],
)
def test_bad_input_fails_before_any_work(options, message, cnn, pictures, tmp_path):
    with pytest.raises(InputError, match=message):
        sharpq.quantize(**{"model": cnn, "calibration": pictures, "out": tmp_path, **options})
    assert not list(tmp_path.iterdir())


def test_few_samples_and_low_agreement_are_warned_of(cnn, pictures):
    with pytest.warns(PostprintWarning, match="only 5 calibration samples"):
        assert sharpq.quantize(cnn, pictures[:5], steps=1).report["evaluated_on"] == "calibration"
    torch.manual_seed(0)
    deep = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(9)))
    with pytest.warns(PostprintWarning, match="Use more bits"):
        sharpq.quantize(deep, torch.randn(300, 32), weight_bits=2, act_bits=2, method="rtn")


def test_evaluate_matches_the_definitions(make_cnn, pictures):
    model, reference = make_cnn(seed=1), make_cnn(seed=2)
    own, truth, labels = model(pictures), reference(pictures), torch.arange(72) % 5
    distributions = (torch.distributions.Categorical(logits=each) for each in (truth, own))
    loader = DataLoader(TensorDataset(pictures, labels), batch_size=50)
    found = sharpq.evaluate(model.train(), loader, reference)
    agreeing = int((own.argmax(1) == truth.argmax(1)).sum())
    wilson = binomtest(agreeing, 72).proportion_ci(method="wilson")
    assert found.pop("agreement_interval") == pytest.approx(list(wilson))
    assert [found.pop(key) for key in ("cosine", "spread_error", "verdict")] == [None, None, "poor"]
    assert found == pytest.approx(
        {
            "samples": 72,
            "agreement": (own.argmax(1) == truth.argmax(1)).double().mean().item(),
            "kl": torch.distributions.kl_divergence(*distributions).mean().item(),
            "relative_error": ((own - truth).norm() / truth.norm()).item(),
            "accuracy": (own.argmax(1) == labels).double().mean().item(),
            "accuracy_float": (truth.argmax(1) == labels).double().mean().item(),
        },
        rel=1e-4,
    )
    assert model.training
    ending_in_softmax = (nn.Sequential(each, nn.Softmax(1)) for each in (model, reference))
    found = sharpq.evaluate(next(ending_in_softmax), pictures, *ending_in_softmax)
    assert found["kl"] == pytest.approx(sharpq.evaluate(model, pictures, reference)["kl"], rel=1e-4)


def test_an_embedding_model_is_judged_by_the_cosine_of_its_pooled_tokens(make_transformer, tokens):
    model = make_transformer("bert").bert
    with pytest.warns(PostprintWarning, match="low_quality"):
        result = sharpq.quantize(
            model, tokens, weight_bits=2, act_bits=2, method="rtn", evaluation=tokens
        )
    mask = tokens["attention_mask"][..., None]
    pooled = [(each(**tokens).last_hidden_state * mask).sum(1) for each in (model, result.model)]
    expected = torch.cosine_similarity(*pooled).mean().item()
    assert result.report["cosine"] == pytest.approx(expected, abs=0.01)
    assert (result.report["verdict"], result.report["kl"]) == ("poor", None)
    assert sharpq.evaluate(model, tokens, model)["verdict"] == "good"


class Scaled(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return self.change(x)


def test_no_kind_of_output_hides_a_large_error():
    x = torch.randn(50, 32, generator=torch.Generator().manual_seed(0))
    unit = nn.functional.normalize
    pairs = [
        (lambda x: unit(x), lambda x: unit(x + 0.5 * x.flip(1))),  # their softmaxes are both flat
        (lambda x: {"values": x}, lambda x: {"values": 2 * x}),  # with a cosine of 1
        (lambda x: x[:, :1], lambda x: 1.3 * x[:, :1]),
        (lambda x: 1000 + x[:, 0], lambda x: 1000 + 0 * x[:, 0]),  # constant, and within 1%
        (lambda x: {"values": 1000 + x}, lambda x: {"values": 1000 - x}),
        # A regression that looks like logits, and whose smaller target is lost.
        (
            lambda x: x[:, :2] + torch.tensor([50, 0]),
            lambda x: x[:, :1] * torch.eye(2)[0] + 50 * torch.eye(2)[0],
        ),
        (lambda x: x, lambda x: x / (torch.arange(len(x)) < 5)[:, None]),  # not finite
    ]
    for truth, own in pairs:
        assert sharpq.evaluate(Scaled(own), x, Scaled(truth))["verdict"] == "poor"


def test_the_spread_error_is_the_root_of_what_r_squared_leaves():
    x = 5 + torch.randn(70, 20, generator=torch.Generator().manual_seed(0))
    own, truth = Scaled(lambda x: {"values": x + x.sin() / 9}), Scaled(lambda x: {"values": x})
    explained = r2_score(x, own(x)["values"], multioutput="variance_weighted")
    found = sharpq.evaluate(own, x.split(30), truth)
    assert found["spread_error"] == pytest.approx((1 - explained) ** 0.5, rel=1e-3)


def test_no_held_out_sample_has_a_copy_among_those_learned_from(make_transformer):
    ids = torch.arange(20)[:, None].repeat(5, 4)
    lengths = 3 + torch.arange(100)[:, None] // 50  # the same texts, padded in two ways
    mask = (torch.arange(4) < 3).long().expand(100, 4)
    data = {"input_ids": torch.where(lengths > 3, ids * mask, ids), "attention_mask": mask}
    report = sharpq.quantize(make_transformer("bert"), data, method="rtn").report
    assert (report["samples"], report["calibration_samples"]) == (2, 90)


def test_no_model_is_called_good_on_what_it_learned_from_or_on_a_few_samples(cnn, pictures):
    options = {"weight_bits": 8, "act_bits": None, "method": "gptq"}
    reports = [
        sharpq.quantize(cnn, pictures[:40], evaluation=tests, **options).report
        for tests in (pictures[40:], pictures[30:], pictures[40:49])
    ]
    assert [(each["evaluated_on"], each["verdict"]) for each in reports] == [
        ("evaluation", "good"),
        ("calibration", "unsure"),
        ("evaluation", "unsure"),
    ]


def test_tokens_that_err_together_count_as_one_sample():
    x = torch.randn(10, 200, 3, generator=torch.Generator().manual_seed(0))
    signs = torch.tensor([1.0] * 7 + [-1.0] * 3)[:, None, None]
    models = Scaled(lambda x: {"logits": x * signs[: len(x)]}), Scaled(lambda x: {"logits": x})
    found = sharpq.evaluate(models[0], x, models[1])
    wilson = binomtest(7, 10).proportion_ci(method="wilson")
    assert found["agreement_interval"] == pytest.approx(list(wilson))


def test_a_language_model_gets_grouped_weights_that_beat_rounding(make_transformer):
    model = make_transformer("llama", hidden_size=64, intermediate_size=96, vocab_size=2100)
    ids = {"input_ids": torch.randint(50, (40, 12), generator=torch.Generator().manual_seed(0))}
    default, rounded, by_row = (
        sharpq.quantize(model, ids, evaluation=ids, **options).report
        for options in ({}, {"method": "rtn"}, {"method": "rtn", "group_size": 0})
    )
    assert (default["method"], default["act_bits"], default["group_size"]) == ("gptq", None, 32)
    assert default["kl"] < 0.8 * rounded["kl"] < 0.8 * by_row["kl"]
    widths = {x["name"]: (x["weight_bits"], x["group_size"]) for x in default["layers"]}
    assert (widths["model.embed_tokens"], widths["lm_head"]) == ((4, 32), (8, None))
    assert default["left_in_float"] == []
    skipped = sharpq.quantize(model, ids, method="rtn", skip="*embed*").report["left_in_float"]
    assert [(x["name"], x["reason"]) for x in skipped] == [("model.embed_tokens", "skipped")]


def test_a_large_model_gets_less_work_unless_more_is_asked_for(cnn, pictures, monkeypatch):
    monkeypatch.setattr(planning, "_STEP_WORK", 1e5)
    monkeypatch.setattr(planning, "_PASS_WORK", 1e5)
    default, asked = (
        sharpq.quantize(cnn, pictures, **options).report
        for options in ({}, {"steps": 2, "samples": 60, "act_bits": 4})
    )
    keys = "method", "weight_bits", "act_bits", "calibration_samples"
    assert [default[key] for key in keys] == ["gptq", 8, 8, 32]
    assert [asked[key] for key in keys] == ["sharpq", 4, 4, 60]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weight_bits": 4, "act_bits": 4}, ("sharpq", 4, 4)),
        ({"weight_bits": 2, "act_bits": None}, ("sharpq", 2, None)),
        ({"weight_bits": 4, "act_bits": None}, ("gptq", 4, None)),
        ({"weight_bits": 4, "act_bits": 8, "rank": 4}, ("sharpq", 4, 8)),
    ],
)
def test_bits_that_are_named_are_kept_on_any_model(
    options, expected, cnn, pictures, make_transformer, tokens, monkeypatch
):
    monkeypatch.setattr(planning, "_STEP_WORK", 1e5)
    monkeypatch.setattr(reconstruction, "improve", lambda *_, **__: True)
    for model, data in ((cnn, pictures[:32]), (make_transformer("bert"), tokens)):
        report = sharpq.quantize(model, data, samples=2, **options).report
        assert (report["method"], report["weight_bits"], report["act_bits"]) == expected


def test_a_large_vision_transformer_learns_from_squared_error(make_transformer, monkeypatch):
    monkeypatch.setattr(planning, "_STEP_WORK", 1e5)
    model, pictures = make_transformer("vit", num_hidden_layers=1), torch.randn(32, 3, 8, 8)
    options = {"weight_bits": 3, "act_bits": 3, "steps": 2, "samples": 4}
    default = sharpq.quantize(model, pictures, **options)
    named = sharpq.quantize(model, pictures, method="qdrop", har=True, **options)
    assert default.report["method"] == "qdrop"
    assert same_state(default.model, named.model)
