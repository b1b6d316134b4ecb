"""What is loaded behaves as what was saved, for every kind of file, whatever the order of names.

Each maker takes three names, for its columns, types, subjects or classes. It returns the thing
saved, the thing loaded, and a function that puts either to work.
"""

import dataclasses
import importlib
import json
import pickle
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.catalog import METHODS
from postprint.core import extras
from postprint.core.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")

FORMATS = Path(__file__).parent / "formats"
ORDERS = [("alpha", "mid", "zeta"), ("zeta", "alpha", "mid"), ("9", "10", "Émile")]
MAKERS = {}
# Work in progress, which each method's tests resume, and results that are only read as tables.
NOT_LOADED_AS_OBJECTS = {
    *("c2r.checkpoint", "flownet.candidate", "oscs.journal", "sharpq.block", "training.checkpoint"),
    *("anchor.log", "brains.sweep", "peers.log", "pergrad.comparison", "pergrad.stats"),
    "finitesum.checkpoint",
}


def maker(*kinds):
    def register(function):
        MAKERS[kinds] = function
        return function

    return register


def reloaded(thing, path):
    thing.save(path)
    return thing, type(thing).load(path)


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape)


def pictures(count, side):
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)


@maker("finitesum.model")
def finitesum(names, path):
    from postprint.optimization.finitesum import FiniteSumClassifier
    from postprint.optimization.finitesum.files import encoding
    from postprint.optimization.finitesum.options import TaskOptions

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({x: rng.choice(list("abcde"[: 2 + i]), 60) for i, x in enumerate(names)})
    rows["size"], rows["label"] = numbers(60), np.where(rows[names[0]] == "a", "yes", "no")
    rows.to_csv(path.with_suffix(".csv"), index=False)
    table = read_table(path.with_suffix(".csv"))
    examples = encoding.from_table(table, "label", TaskOptions())
    model = FiniteSumClassifier(max_iter=5, random_state=0).fit(examples.x, examples.y)
    examples.adapt(model)
    return *reloaded(model, path), lambda x: [
        encoding.encode_table(table, x) @ x.coef_[0],
        x._layout,
    ]


@maker("flownet.model")
def flownet(names, path):
    from postprint.optimization.flownet import FlowNetRegressor

    plans = pd.DataFrame(np.random.default_rng(0).integers(9, size=(40, 3)), columns=names)
    model = FlowNetRegressor(epochs=3).fit(plans, np.square(plans - [1, 4, 7]).sum(axis=1))
    return *reloaded(model, path), lambda x: [
        x.predict(plans),
        x.minimize().x,
        x.feature_names_in_,
        x.report_.candidates,
    ]


def leaders(names):
    from postprint.optimization.stackelberg import Game, Hypotheses

    payoffs = iter(numbers(27, 2).tolist())
    rows = [[a, b, c, *next(payoffs)] for a in names for b in names for c in names]
    columns = ["type", "leader_action", "follower_action", "leader_payoff", "follower_payoff"]
    game = Game.from_table(pd.DataFrame(rows, columns=columns))
    contexts = pd.DataFrame({"context": names, **dict(zip(names, numbers(3, 3), strict=True))})
    return game, Hypotheses.stumps(contexts, game.types)


@maker("stackelberg.online")
def stackelberg_online(names, path):
    from postprint.optimization.stackelberg import OnlineLeader

    leader = OnlineLeader(*leaders(names))
    leader.observe(names[0], names[1])
    return *reloaded(leader, path), lambda x: [x.remaining, *map(x.act, names)]


@maker("stackelberg.batch")
def stackelberg_batch(names, path):
    from postprint.optimization.stackelberg import BatchLeader

    leader = BatchLeader(*leaders(names)).fit([names[0]], [names[1]])
    return *reloaded(leader, path), lambda x: [x.remaining, x.predict(list(names))]


@maker("branching.policy")
def branching(names, path):
    from postprint.optimization.branching import Policy

    return *reloaded(Policy.parse(f"# {names}\nscore = centrality\n"), path), lambda x: x.text


@maker("cgtfra.model")
def cgtfra(names, path):
    from postprint.forecasting.cgtfra import Forecaster

    series = pd.DataFrame(numbers(120, 3) + np.array([0, 10, 100]), columns=names)
    series.insert(1, "date", pd.date_range("2024-01-01", periods=120))
    fitted = Forecaster(3, model="cgtfra", d_model=8, epochs=1).fit(series)
    return *reloaded(fitted, path), lambda x: [x.predict(), x.predict(series), x.graph()]


@maker("oscs.gate")
def oscs(names, path):
    from postprint.safety.oscs import OSCS

    gate = OSCS(0.1).fit(numbers(1000))
    gate.decide_many(2 * numbers(50))
    return *reloaded(gate, path), lambda x: [x.decide_many(3 * numbers(99)), x.status()]


@maker("fdiv.state")
def fdiv(names, path):
    from postprint.alignment.fdiv import OnlineRLHF

    pool = [{"prompt": x, "candidates": [f"{y} says {x}" for y in names]} for x in names]
    session = OnlineRLHF(pool)
    for duel in session.ask(2):
        session.tell(duel.id, "a")
    return *reloaded(session, path), lambda x: [x.policy("new", list(names)), x.ask(), x.summary()]


@maker("tpop.profile")
def tpop(names, path):
    from postprint.alignment.tpop import Profile

    profile = Profile.load(FORMATS / "tpop.profile-token.v1.safetensors")
    prompt = [{"role": "user", "content": " ".join(names)}]
    profile._add(dataclasses.replace(profile._answers[0], prompt=prompt))

    def learn_on(x):
        x._add(x._answers[1])
        return [x.summary(), x._answers, sorted(x._state.items())]

    return *reloaded(profile, path), learn_on


@maker("turdpo.calibrator")
def turdpo(names, path):
    from postprint.alignment.turdpo import Calibrator

    calibrator = Calibrator(sem_slope=1 / 3, topo_scale=0.07)
    return *reloaded(calibrator, path), lambda x: x.reward(numbers(5, 3))


@maker("rewardbias.report")
def rewardbias(names, path):
    from postprint.alignment.rewardbias import BiasReport

    report = BiasReport.load(FORMATS / "rewardbias.report.v1.json")
    findings = [dataclasses.replace(report.findings[0], topic=name) for name in names]
    report = dataclasses.replace(report, findings=tuple(findings), searched=names)
    return *reloaded(report, path), lambda x: x


@maker("brains.features")
def brains_features(names, path):
    from postprint.representation.brains import Features

    features = Features(dict(zip(names, numbers(3, 3, 4), strict=True)), names)
    return *reloaded(features, path.with_suffix(".npz")), lambda x: x


@maker("brains.data")
def brains_data(names, path):
    from postprint.representation.brains import BrainData

    ids = [f"{name}-{number}" for name in names for number in range(10)] * 2
    parts = [
        BrainData.from_arrays(dict(zip(names, responses, strict=True)), ids, subject=subject)
        for subject, responses in zip(names, numbers(3, 3, 60, 5), strict=True)
    ]
    brain = BrainData.concat(parts)
    return *reloaded(brain, path.with_suffix(".npz")), lambda x: [x.recordings, x.ceilings("rsa")]


@maker("worlds.model")
def worlds(names, path):
    from postprint.representation.worlds import Task, World, train

    tasks = [
        Task(f"t{index}{name.encode().hex()}", 2, lambda x, i=index: x[:, 0, 0] > i, "category")
        for index, name in sorted(enumerate(names), key=lambda pair: pair[1], reverse=True)
    ]
    world = World.cities(30)
    model = train(world, [*tasks, "distance"], steps=2)
    return *reloaded(model, path), lambda x: [
        [x.ask(task, *world.ids[:2]) for task in x.tasks],
        x.representations(),
        x.history,
    ]


@maker("ivq.codec", "ivq.bitstream")
def ivq(names, path):
    from postprint.compression.ivq import Codec

    codec = Codec.load(FORMATS / "ivq.codec-image-vq_ema.v1.safetensors")
    [picture] = pictures(1, 16)
    data = codec.encode(picture)
    return *reloaded(codec, path), lambda x: [x.encode(picture), x.decode(data)]


@maker("c2r.set")
def c2r_set(names, path):
    from postprint.compression import c2r

    small = c2r.distill(pictures(6, 8), names * 2, ipc=1, method="random")
    return *reloaded(small, path.with_suffix(".npz")), lambda x: [x.classes, x.labels, x.images]


@maker("c2r.model")
def c2r_model(names, path):
    import torch

    from postprint.compression.c2r.algorithm import networks
    from postprint.compression.c2r.files import storage

    builder = networks.Builder((8, 8, 3), 3, 4, torch.device("cpu"), None, fuse=False)
    model, images = builder.build().eval(), torch.rand(2, 3, 8, 8)
    return (
        model,
        storage.load_model(storage.save_model(path, model, builder, names)),
        (lambda x: x(images)),
    )


@maker("sharpq.model")
def sharpq(names, path):
    import torch

    from postprint.compression import sharpq

    def build():
        model = torch.nn.Sequential()
        for name in names:
            model.add_module(name, torch.nn.Linear(4, 4))
        return model

    inputs = torch.randn(16, 4)
    result = sharpq.quantize(build(), inputs, method="rtn")
    return result.model, sharpq.load(result.save(path), build()), lambda x: x(inputs)


def spelled_out(value):
    """Return a form in which `==` is exact, and sees the order of mappings and columns."""
    if isinstance(value, pd.DataFrame):
        return spelled_out(value.to_dict("list"))
    if hasattr(value, "tolist"):
        return spelled_out(value.tolist())
    if dataclasses.is_dataclass(value):
        return [spelled_out(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return spelled_out(list(value.items()))
    if isinstance(value, list | tuple):
        return [spelled_out(item) for item in value]
    return repr(value)


def need_extra(kind):
    extra = METHODS[kind.partition(".")[0]].extra
    if extra and not extras.is_installed(extra):
        pytest.skip(f'needs the "{extra}" extra')


@pytest.mark.parametrize("names", ORDERS, ids="-".join)
@pytest.mark.parametrize("kinds", MAKERS, ids=lambda kinds: kinds[0])
def test_what_is_loaded_behaves_as_what_was_saved(kinds, names, tmp_path):
    need_extra(kinds[0])
    saved, loaded, use = MAKERS[kinds](names, tmp_path / "saved")
    assert spelled_out(use(loaded)) == spelled_out(use(saved))


def test_no_kind_is_left_out():
    kept = {".".join(path.name.split(".")[:2]).partition("-")[0] for path in FORMATS.iterdir()}
    assert kept - NOT_LOADED_AS_OBJECTS == {kind for kinds in MAKERS for kind in kinds}


@pytest.mark.parametrize(
    ("kind", "reader"),
    [
        ("brains.sweep", lambda brains, folder: brains.summarize(folder)),
        ("brains.sweep", lambda brains, folder: brains.summarize(folder / "results.parquet")),
        ("anchor.run", lambda anchor, folder: read_log(folder, "anchor")),
        ("peers.run", lambda peers, folder: read_log(folder, "peers")),
        ("sharpq.run", lambda sharpq, folder: sharpq.load(folder)),
        ("worlds.training", lambda worlds, folder: worlds.WorldModel.load(folder)),
    ],
)
def test_a_run_folder_of_a_newer_format_is_refused(kind, reader, tmp_path):
    need_extra(kind)
    package = importlib.import_module(METHODS[kind.partition(".")[0]].package)
    shutil.copy(FORMATS / "brains.sweep.v1" / "results.parquet", tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"kind": kind, "format_version": 2}))
    with pytest.raises(InputError, match=r"run\.json: saved in format version 2.*Upgrade"):
        reader(package, tmp_path)


def read_log(folder, method):
    return importlib.import_module("postprint.safety.sandbox.logs").read_log(folder, method)


def test_a_released_finitesum_model_with_its_text_columns_out_of_order(postprint, tmp_path):
    """It learned from region, size, channel and plan. Rows are late in the north and the east."""
    regions = ["west", "north", "south", "east"]
    rows = [f"{channel},gold,3,{region}" for channel in ("web", "phone") for region in regions]
    (tmp_path / "new.csv").write_text("\n".join(["channel,plan,size,region", *rows]))
    model = FORMATS / "finitesum.model-unsorted.v1.safetensors"
    found = postprint("finitesum", "predict", model, tmp_path / "new.csv", "--json").json
    assert (found["predictions"], found["warnings"]) == (["no", "yes"] * 4, [])


@pytest.mark.parametrize("kind", ["flownet.model", "finitesum.model", "stackelberg.batch"])
def test_an_estimator_can_be_sent_to_another_process(kind, tmp_path):
    [make] = [make for kinds, make in MAKERS.items() if kind in kinds]
    _, loaded, use = make(ORDERS[0], tmp_path / "saved")
    assert spelled_out(use(pickle.loads(pickle.dumps(loaded)))) == spelled_out(use(loaded))
