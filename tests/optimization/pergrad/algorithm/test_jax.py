"""The rewrite, against a float64 loop over single examples."""

import equinox
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from postprint import InputError
from postprint.optimization.pergrad.jax import Stat, explain, value_and_stats

FUNCTIONS = {"square": np.square, "abs": np.abs, "tanh": np.tanh, "cos": np.cos}
ALL = ["square", Stat("tanh", jnp.tanh), Stat("cos", jnp.cos)]
# Compiling is what these tests cost, and unoptimized code compiles sooner.
QUICKLY = {"xla_backend_optimization_level": 0}


def run(function, *arguments, **named):
    return jax.jit(function, compiler_options=QUICKLY)(*arguments, **named)


def draw(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}


def randomize(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)


def loop(loss, params, batch):
    """Return each leaf's per-example gradients."""

    def double(x):
        return np.asarray(x, np.float64) if equinox.is_inexact_array(x) else x

    arrays, rest = equinox.partition(jax.tree.map(double, params), equinox.is_inexact_array)
    with jax.enable_x64():
        one = jax.grad(lambda arrays, example: loss(equinox.combine(arrays, rest), example))
        one = jax.jit(one, compiler_options=QUICKLY)
        rows = [
            jax.tree.leaves(one(arrays, jax.tree.map(lambda x, i=i: double(x[i]), batch)))
            for i in range(len(jax.tree.leaves(batch)[0]))
        ]
        return [np.stack(each) for each in zip(*rows, strict=True)]


def assert_close(found, expected):
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = 1e-1 * max(np.abs(each).max() for each in expected)
    for ours, each in zip(jax.tree.leaves(found), expected, strict=True):
        np.testing.assert_allclose(ours, each, rtol=0, atol=1e-5 * max(np.abs(each).max(), floor))


def assert_matches(found, gradients):
    assert_close(found.mean, [each.mean(0) for each in gradients])
    for name, tree in found.stats.items():
        assert_close(tree, [FUNCTIONS[name](each).mean(0) for each in gradients])


def lengths(gradients):
    return np.sqrt(sum(np.square(each).reshape(len(each), -1).sum(1) for each in gradients))


def check(loss, params, batch, stats=ALL, **options):
    """Compare everything with the loop, and return each leaf's rule."""
    measure = value_and_stats(loss, stats, norms=True, **options)
    _, found = run(lambda batch: measure(params, batch), batch)
    gradients = loop(loss, params, batch)
    assert_matches(found, gradients)
    np.testing.assert_allclose(found.norms, lengths(gradients), rtol=1e-5)
    return {leaf.name: leaf.rule for leaf in explain(loss, params, batch, stats=stats)}


def dense(params, x):
    return jnp.sin(jnp.tanh(x @ params["w"] + params["b"]) @ params["v"]).sum()


DENSE = draw(0, w=(4, 4), b=4, v=(4, 3))
ROWS = draw(1, x=(7, 4))["x"]


@pytest.mark.parametrize(
    ("shape", "stats", "rule"),
    [
        ((4, 4), ["square", "abs"], "factored"),
        ((4, 4), ALL, "streamed"),
        ((4, 4, 4), ALL, "streamed"),
    ],
)
def test_dense_layers_with_the_batch_as_long_as_they_are_wide(shape, stats, rule):
    rules = check(dense, DENSE, draw(1, x=shape)["x"], stats)
    assert rules == {"b": "direct", "v": rule, "w": rule}


def test_a_large_weight_is_streamed_in_blocks_with_a_remainder():
    params = jax.tree.map(lambda x: x / 10, draw(0, w=(4, 10_000), b=10_000, v=(10_000, 3)))
    assert check(dense, params, draw(1, x=(7, 2, 4))["x"], ["square"])["w"] == "streamed"


def test_flax_embedding_attention_convolution_and_norm():
    class Model(linen.Module):
        @linen.compact
        def __call__(self, ids):
            x = linen.Conv(4, (3,), feature_group_count=2)(linen.Embed(5, 4)(ids))
            return linen.MultiHeadDotProductAttention(2)(linen.LayerNorm()(x))

    ids = np.random.default_rng(0).integers(4, size=(4, 6))
    params = randomize(jax.eval_shape(Model().init, jax.random.key(0), ids[0])["params"])
    rules = check(lambda p, x: jnp.sin(Model().apply({"params": p}, x)).sum(), params, ids)
    assert rules.pop("Embed_0.embedding") == "embedding"
    assert all(rule == ("streamed" if "kernel" in x else "direct") for x, rule in rules.items())


def test_an_equinox_model_with_functions_among_its_leaves():
    shapes = equinox.filter_eval_shape(equinox.nn.MLP, 4, 2, 4, 1, key=jax.random.key(0))
    arrays, rest = equinox.partition(shapes, lambda x: isinstance(x, jax.ShapeDtypeStruct))
    model = equinox.combine(randomize(arrays), rest)
    rules = check(lambda model, x: jnp.sin(model(x)).sum(), model, ROWS, ["square"])
    assert (rules["layers.0.weight"], rules["layers.1.bias"]) == ("factored", "direct")


@jax.custom_vjp
def doubled_back(w, x):
    return x @ w


doubled_back.defvjp(lambda w, x: (x @ w, (w, x)), lambda s, r: (2 * s[1].T @ r, r @ s[0].T))


def awkward(params, example):
    ids = example["ids"]
    layer = jax.jit(lambda w, x: jnp.tanh(x @ w))
    x = params["tied"][ids] + params["positions"][:5] + params["user"][ids[0]]
    x += jnp.take(params["dropped"], ids + 2, axis=0, fill_value=0)
    x = jax.checkpoint(layer)(params["checkpointed"], layer(params["penalized"], x))
    x, _ = jax.lax.scan(lambda x, w: (layer(w, x), None), x, params["scanned"])
    x = doubled_back(params["custom"], x) * example["noise"]
    x = jnp.einsum("thd,hde->the", x.reshape(5, 2, 2), params["heads"]).reshape(5, 4)
    penalty = jnp.sum(params["penalized"] ** 2) + jnp.sum(params["only_penalized"] ** 2)
    return jnp.sin(x @ params["tied"].T).sum() + penalty


AWKWARD = draw(
    0,
    **dict.fromkeys(["checkpointed", "custom", "penalized"], (4, 4)),
    **dict.fromkeys(["tied", "positions", "user", "dropped"], (6, 4)),
    **dict.fromkeys(["only_penalized", "unused"], 3),
    scanned=(2, 4, 4),
    heads=(2, 2, 2),
)
EXAMPLES = {"ids": np.random.default_rng(0).integers(6, size=(5, 5)), **draw(2, noise=(5, 4))}


def test_tied_weights_penalties_scan_checkpoint_custom_vjp_and_padding():
    padded = jax.tree.map(lambda x: np.concatenate([x, x[:1]]), EXAMPLES)
    padded["noise"][-1] = np.nan
    measure = value_and_stats(awkward, ALL, norms=True)
    value, found = run(measure, AWKWARD, padded, weights=np.array([1, 1, 1, 1, 1, 0]))
    gradients = loop(awkward, AWKWARD, EXAMPLES)
    assert_matches(found, gradients)
    np.testing.assert_allclose(found.norms, [*lengths(gradients), 0], rtol=1e-5)
    assert (found.count, np.isfinite(value)) == (5, True)
    assert {leaf.name: leaf.rule for leaf in explain(awkward, AWKWARD, EXAMPLES)} == {
        **dict.fromkeys(["checkpointed", "custom", "heads"], "streamed"),
        **dict.fromkeys(["tied", "penalized"], "summed"),
        **dict.fromkeys(["user", "dropped"], "embedding"),
        **dict.fromkeys(["positions", "scanned", "only_penalized", "unused"], "direct"),
    }


def test_the_plan_says_which_leaves_have_no_token_level():
    plan = explain(awkward, AWKWARD, EXAMPLES, level="token")
    tokens = {leaf.name for leaf in plan if leaf.level == "token"}
    assert tokens == {"checkpointed", "custom", "heads", "user", "dropped"}


def test_the_token_level_is_that_of_a_copy_of_the_weights_for_each_position():
    params = draw(0, table=(3, 4), kernel=(2, 4, 4), w=(4, 4), b=4, scale=4)
    ids = np.random.default_rng(0).integers(3, size=(3, 5))

    def shared(p, ids):
        layout = ("NWC", "WIO", "NWC")
        x = p["table"][ids][None]
        x = jax.lax.conv_general_dilated(x, p["kernel"], (1,), [(1, 0)], None, None, layout)[0]
        return jnp.sin(jnp.cumsum((x * p["scale"]) @ p["w"] + p["b"], 0)).sum()

    def copied(p, ids):
        x = p["table"][jnp.arange(5), ids]
        pairs = jnp.stack([jnp.pad(x, ((1, 0), (0, 0)))[:-1], x], 1)
        x = jnp.einsum("tki,tkio->to", pairs, p["kernel"]) * p["scale"]
        return jnp.sin(jnp.cumsum(jnp.einsum("ti,tio->to", x, p["w"]) + p["b"], 0)).sum()

    parts = loop(copied, jax.tree.map(lambda x: np.stack([x] * 5), params), ids)
    _, found = run(
        value_and_stats(shared, ["square", "abs"], level="token", norms=True), params, ids
    )
    assert_close(found.mean, [each.sum(1).mean(0) for each in parts])
    for name, tree in found.stats.items():
        assert_close(tree, [FUNCTIONS[name](each).sum(1).mean(0) for each in parts])
    np.testing.assert_allclose(found.norms, lengths([each.sum(1) for each in parts]), rtol=1e-5)
    rules = [leaf.rule for leaf in explain(shared, params, ids, level="token")]
    assert rules == ["direct", "factored", "direct", "embedding", "factored"]
    with pytest.raises(InputError, match="these are of tokens"):
        found.variance()


def test_long_sequences_merge_their_repeated_ids_by_sorting():
    ids = np.random.default_rng(0).integers(300, size=(2, 600))
    rules = check(lambda p, ids: jnp.sin(p["e"][ids]).sum(), draw(0, e=(300, 2)), ids, ["square"])
    assert rules == {"e": "embedding"}


def test_chunks_keep_the_order_of_keys_and_aux_and_shared_arguments_reach_the_loss():
    def loss(params, example, rate):
        x, key = example
        x = x * jax.random.bernoulli(key, rate, x.shape)
        return dense(params, x), x

    batch = ROWS, jax.random.split(jax.random.key(0), 7)
    (value, dropped), found = run(
        value_and_stats(loss, has_aux=True, max_bytes=50), DENSE, batch, 0.7
    )
    assert 0 < np.mean(dropped == 0) < 1
    np.testing.assert_array_equal(np.where(dropped == 0, ROWS, dropped), ROWS)
    assert_matches(found, loop(dense, DENSE, np.asarray(dropped)))
    assert value == pytest.approx(float(run(dense, DENSE, dropped)) / 7, rel=1e-5)
    assert explain(loss, DENSE, batch, 0.7, has_aux=True, max_bytes=50)[0].extra_bytes == 3 * 16


def test_estimators_merge_and_psum():
    measure = value_and_stats(dense, norms=True)

    def everything(rows):
        merged = measure(DENSE, rows[:2])[1].merge(measure(DENSE, rows[2:])[1])
        shards = jnp.concatenate([rows, rows[:1]]).reshape(2, 4, 4)
        summed = jax.vmap(
            lambda x, mask: measure(DENSE, x, weights=mask)[1].psum("devices").variance(),
            axis_name="devices",
            out_axes=None,
        )(shards, (jnp.arange(8) < 7).reshape(2, 4))
        return (
            merged,
            summed,
            merged.variance(),
            merged.mean_squared(),
            merged.snr(),
            merged.noise_scale(),
        )

    merged, summed, variance, mean_squared, snr, noise_scale = run(everything, ROWS)
    gradients = loop(dense, DENSE, ROWS)
    noise = [np.var(each, axis=0, ddof=1) for each in gradients]
    # The mean product of two different examples is what estimates the true square without bias.
    signal = [np.einsum("i...,j...,ij->...", g, g, 1 - np.eye(7)) / 42 for g in gradients]
    assert_matches(merged, gradients)
    np.testing.assert_allclose(merged.norms, lengths(gradients), rtol=1e-5)
    assert_close(variance, noise)
    assert_close(summed, noise)
    assert_close(mean_squared, signal)
    np.testing.assert_allclose(snr["w"], signal[2] / noise[2], rtol=1e-3, atol=1e-5)
    assert noise_scale == pytest.approx(sum(map(np.sum, noise)) / sum(map(np.sum, signal)), 1e-3)


def test_half_precision_is_widened_before_it_is_squared():
    params, rows = np.ones((2, 2), np.float16), np.full((2, 2), 1e-4, np.float16)
    _, found = run(value_and_stats(lambda w, x: (x @ w).sum()), params, rows)
    np.testing.assert_allclose(found.stats["square"], 1e-8, rtol=1e-2)


def test_a_gradient_that_is_not_finite_names_its_example():
    def loss(w, x):
        return jnp.sqrt(w * x)

    w, rows = jnp.ones(()), jnp.array([1.0, 0.0, 2.0])
    with pytest.raises(InputError, match="example 1 "):
        value_and_stats(loss)(w, rows)
    with pytest.raises(InputError, match="example 1 "):
        run(value_and_stats(loss, norms=True), w, rows)[1].check_finite()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stats": ["sqare"]}, 'Did you mean "square"'),
        ({"stats": [Stat("tanh", jnp.tanh, True)]}, "not multiplicative: at a"),
        ({"stats": [Stat("log", jnp.log)]}, "-inf at 0"),
        ({"stats": [Stat("sum", jnp.sum)]}, "element-wise"),
        ({"stats": [Stat("square", jnp.tanh)]}, "taken"),
        ({"stats": ALL, "level": "token"}, "token level needs"),
        ({"level": "word"}, "unknown value"),
        ({"max_bytes": 0}, "above 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        value_and_stats(dense, **options)


@pytest.mark.parametrize(
    ("loss", "batch", "weights", "message"),
    [
        (dense, (ROWS, ROWS[:3]), None, r"0 has shape \(7, 4\), 1 has shape \(3, 4\)"),
        (dense, ROWS[:0], None, "at least 1"),
        (lambda p, x: x @ p["w"], ROWS, None, r"scalar, found float32 of shape \(4,\)"),
        (lambda p, x: (x[0], x), ROWS, None, "has_aux=True"),
        (lambda p, x: jax.lax.pmean(dense(p, x), "batch"), ROWS, None, "named axis"),
        (dense, ROWS, np.full(7, 0.5), "found 0.5"),
        (dense, ROWS, np.ones(3), r"expected shape \(7,\)"),
    ],
)
def test_bad_input(loss, batch, weights, message):
    with pytest.raises(InputError, match=message):
        value_and_stats(loss)(DENSE, batch, weights=weights)


def test_one_example_has_no_variance_even_under_jit():
    with pytest.raises(InputError, match="at least 2 examples, found 1"):
        run(lambda x: value_and_stats(dense)(DENSE, x)[1].variance(), ROWS[:1])


def test_batch_norm_is_refused_in_training_mode_only():
    state = randomize(jax.eval_shape(linen.BatchNorm(True).init, jax.random.key(0), ROWS))

    def loss(params, x, frozen):
        y, _ = linen.BatchNorm(frozen).apply({**state, "params": params}, x, mutable=True)
        return jnp.sin(y).sum()

    assert len(explain(loss, state["params"], ROWS[None], True)) == 2
    with pytest.raises(InputError, match="BatchNorm in training mode"):
        explain(loss, state["params"], ROWS[None], False)


def test_shard_map_puts_no_sum_over_devices_before_the_statistic():
    def on_device(params, batch):
        rules.extend(leaf.rule for leaf in explain(awkward, params, batch))
        return value_and_stats(awkward)(params, batch)[1].psum("devices")

    rules, spec = [], jax.sharding.PartitionSpec
    mesh = jax.sharding.Mesh(jax.devices()[:1], "devices")
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=(spec(), spec("devices")), out_specs=spec()
    )
    jax.eval_shape(mapped, AWKWARD, EXAMPLES)
    assert rules == [leaf.rule for leaf in explain(awkward, AWKWARD, EXAMPLES)]


def test_under_jit_a_mask_that_cannot_be_refused_gives_nan():
    @jax.jit
    def measure(mask):
        _, found = value_and_stats(jnp.dot)(ROWS[0], ROWS[:3], weights=mask)
        return found.mean, found.variance()

    for mask in ([0, 0, 0], [0, 1, 0]):
        mean, variance = measure(np.array(mask, np.float32))
        np.testing.assert_allclose(mean, np.dot(mask, ROWS[:3]))
        assert np.isnan(variance).all()
    assert np.isnan(measure(np.array([1, 0.5, 1], np.float32))).all()


def test_cond_while_integer_leaves_and_ids_out_of_range():
    def loss(params, example):
        x, ids = example
        x = jax.lax.cond(x[0] > 0, lambda x: x @ params["w"], jnp.tanh, x)
        scale = jax.lax.while_loop(lambda n: n < 9, lambda n: 2 * n, abs(ids[0]) + params["n"])
        rows = jnp.take(params["table"], ids, axis=0, fill_value=0)
        return jnp.sin(x + rows).sum() * scale / 16

    params = draw(0, w=(4, 4), table=(3, 4)) | {"n": np.int32(1)}
    ids = np.random.default_rng(0).integers(-5, 6, (7, 4))
    assert check(loss, params, (ROWS, ids)) == {"table": "embedding", "w": "direct"}
