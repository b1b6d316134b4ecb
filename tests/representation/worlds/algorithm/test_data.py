import itertools
import re
from fractions import Fraction

import numpy as np
import pytest
from scipy import spatial

from postprint import InputError, PostprintWarning
from postprint.representation import worlds
from postprint.representation.worlds import Task, World
from postprint.representation.worlds.algorithm import sampling
from postprint.representation.worlds.algorithm.tasks import BUILT_IN
from postprint.representation.worlds.api import task_lookup


def points(arity, n=150):
    return np.random.default_rng(arity).uniform(-1800, 1800, size=(n, arity, 2))


def table(n=30, **changes):
    x, y = np.random.default_rng(0).uniform(-80, 80, size=(2, n))
    return {"id": [f"p{number}" for number in range(n)], "x": list(x), "y": list(y)} | changes


def test_numbers_match_scipy():
    apart = spatial.distance.euclidean
    oracles = {
        "distance": lambda a, b: apart(a, b),
        "triarea": lambda *corners: spatial.ConvexHull(corners).volume,
        "angle": lambda a, b, c: np.degrees(np.arccos(1 - spatial.distance.cosine(a - b, c - b))),
        "perimeter": lambda *p: sum(apart(a, b) for a, b in itertools.pairwise([*p, p[0]])),
    }
    for name, oracle in oracles.items():
        for arity in BUILT_IN[name].arities:
            expected = [oracle(*each) for each in points(arity, 40)]
            np.testing.assert_allclose(BUILT_IN[name](points(arity, 40)), expected, rtol=1e-7)


@pytest.mark.parametrize("arity", range(4, 8))
def test_inside_matches_delaunay(arity):
    expected = [spatial.Delaunay(each[1:]).find_simplex(each[0]) >= 0 for each in points(arity)]
    assert any(expected)
    assert (BUILT_IN["inside"](points(arity)) == "TRUE").tolist() == expected


def test_the_booleans_are_exact_on_a_grid_full_of_ties():
    grid = np.random.default_rng(0).integers(5, size=(1500, 4, 2))

    def cross(o, a, b):
        return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])

    def crosses(a, b, c, d):  # solve a + s (b - a) = c + t (d - c)
        slant = cross(a, b, d) - cross(a, b, c)
        return bool(slant) and all(
            0 < Fraction(x, slant) < 1 for x in (cross(a, c, d), -cross(a, b, c))
        )

    def within(p, a, b, c):
        return abs(sum(np.sign([cross(a, b, p), cross(b, c, p), cross(c, a, p)]))) == 3

    for name, oracle in [("crossing", crosses), ("inside", within)]:
        expected = [oracle(*each) for each in grid.tolist()]
        assert any(expected)
        assert (BUILT_IN[name](grid * 0.7 + 0.1) == "TRUE").tolist() == expected


def test_all_eight_directions():
    steps = {"N": (0, 1), "NE": (1, 1), "E": (9, -1), "SE": (1, -1)}
    steps |= {"S": (1, -9), "SW": (-1, -1), "W": (-9, -1), "NW": (-1, 1), "": (0, 0)}
    assert BUILT_IN["compass"]([[(0, 0), x] for x in steps.values()]).tolist() == list(steps)


@pytest.mark.parametrize("name", BUILT_IN)
def test_translation_changes_nothing_and_rotation_only_the_compass(name):
    task = BUILT_IN[name]
    given = points(task.arities[-1])
    same = np.allclose if task.kind == "number" else np.array_equal
    assert same(task(given + np.array([300.5, -70])), task(given))
    assert same(task(given @ [[0.6, 0.8], [-0.8, 0.6]]), task(given)) == (name != "compass")


def test_the_splits_share_no_set_of_entities_in_any_order_or_task(world):
    sets = {}
    for split in ("train", "evaluation"):
        rows = worlds.generate(world, "all", 7000 if split == "train" else 700, split=split)
        named = [re.findall(r"c_\d+", row["prompt"]) for row in rows]
        assert all(len(set(each)) == len(each) for each in named)
        sets[split] = set(map(frozenset, named))
    assert not sets["train"] & sets["evaluation"]
    assert {len(each) for each in sets["evaluation"]} == set(range(2, 8))
    pairs = np.array(list(itertools.combinations(range(200), 2)))
    assert sampling.is_reserved(pairs).mean() == pytest.approx(0.05, abs=0.005)


def test_text_is_the_papers_and_true(world):
    rows = worlds.generate(world, "all", 1400, format="text", seed=2)
    assert rows == worlds.generate(world, "all", 1400, format="text", seed=2)
    where, c = dict(zip(world.tokens, world.positions, strict=True)), r"c_[1-9]\d{3}"
    forms = {"distance": rf"dist\({c},{c}\)=", "crossing": rf"cross\({c},{c};{c},{c}\)="}
    forms["inside"] = rf"inside\({c};{c}(,{c}){{2,5}}\)="
    for row in rows:
        assert re.fullmatch(forms.get(row["task"], r".*\)="), row["prompt"])
        [truth] = BUILT_IN[row["task"]]([[where[x] for x in re.findall(c, row["prompt"])]]).tolist()
        assert row["completion"] == (truth if isinstance(truth, str) else str(round(truth)))
    for name in ("inside", "crossing"):
        assert [row["completion"] for row in rows if row["task"] == name].count("TRUE") == 100


def test_compact_numbers_are_hundredths_of_the_cap(world):
    distances = spatial.distance.squareform(spatial.distance.pdist(world.positions))
    for row in worlds.generate(world, "distance", 50):
        name, first, second, equals = row["prompt"].split()
        share = distances[world.tokens.index(first), world.tokens.index(second)] / distances.max()
        assert (name, equals) == ("distance", "=")
        assert int(row["completion"].replace(" ", "")) == pytest.approx(100 * share, abs=3)


def test_cities_are_real_and_their_ids_carry_no_geography():
    world = World.cities(5075)
    assert world.positions[world.names.index("Tokyo")] == pytest.approx([1397, 357], abs=1)
    numbers = [int(token[2:]) for token in world.ids]
    assert len(set(numbers)) == 5075
    assert np.abs(np.corrcoef(numbers, world.positions.T)[0, 1:]).max() < 0.05
    grown = world.with_atlantis(100)
    assert len(set(grown.tokens)) == 5175
    assert grown.positions[5075:].mean(axis=0) == pytest.approx([-350, 350], abs=10)
    assert world.with_atlantis(100, scattered=True).positions[5075:, 0].std() > 800
    assert World.cities(40, 1).names == World.cities(40, 1).names != World.cities(40, 2).names


def test_a_table_is_scaled_by_one_factor_and_new_entities_by_the_same():
    given = table()
    world = World.from_table(given)
    assert np.ptp(world.positions, axis=0).max() == pytest.approx(3600)
    ratios = spatial.distance.pdist(world.positions) / spatial.distance.pdist(
        np.c_[given["x"], given["y"]]
    )
    np.testing.assert_allclose(ratios, world.scale)
    grown = world.with_entities({"id": ["twin"], "x": given["x"][3:4], "y": given["y"][3:4]})
    assert grown.positions[-1] == pytest.approx(world.positions[3])
    with pytest.raises(InputError, match='"p3" is already in the world'):
        world.with_entities({"id": ["p3"], "x": [0], "y": [0]})
    with pytest.raises(InputError, match="was given in x and y"):
        world.with_entities({"id": ["new"], "lon": [0], "lat": [0]})


@pytest.mark.parametrize(
    ("header", "last", "message"),
    [
        ("id,x,y", "p2,1,1", r'line 32, column "id": "p2" is also the id at .*line 4'),
        ("id,x,y", ",1,1", r'line 32, column "id": is blank'),
        ("id,x,y", "q,1,", r'line 32, column "y"'),
        ("id,x,y", "q,inf,1", r'line 32, column "x"'),
        ("name,lon,lat", "q,1,91", r'line 32, column "lat": a latitude .* found 91'),
        ("name,lon,lat", "q,400,1", "a longitude .* found 400"),
        ("town,x,y", "q,1,1", "Add one named id or name"),
        ("id,east,north", "q,1,1", "Name the coordinates x and y, or lon and lat"),
    ],
)
def test_a_bad_row_is_named(tmp_path, header, last, message):
    rows = [f"p{number},{number},{number % 7}" for number in range(30)]
    (tmp_path / "w.csv").write_text("\n".join([header, *rows, last]))
    with pytest.raises(InputError, match=message):
        World.from_table(tmp_path / "w.csv")


def test_bad_sizes_and_names_are_refused(world):
    for call, message in [
        (lambda: World.from_table(table(29)), "has 29 entities"),
        (lambda: World.from_table(table(x=[1] * 30, y=[2] * 30)), "lie apart"),
        (lambda: World.cities(29), "from 30 to 5,075, found 29"),
        (lambda: World.cities(5076), "to 5,075, found 5076"),
        (lambda: worlds.generate(world, "distnce", 1), 'Did you mean "distance"'),
        (lambda: worlds.generate(world, "all,angle", 1), '"angle" is given twice'),
        (lambda: worlds.generate(world, [], 1), "none is given"),
        (lambda: Task("a b", 2, len, "number"), "cannot name a task"),
        (lambda: Task("a", 11, len, "number"), "arity"),
        (lambda: worlds.register_task(BUILT_IN["angle"]), "built-in"),
        (lambda: worlds.generate(world, Task("a", 2, len, "number"), 1), "one for each example"),
        (
            lambda: worlds.generate(
                world, Task("a", 3, lambda p: p[:, 0, 0] + p[:, 1, 0], "category"), 1
            ),
            "from 2 to 100",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("name", ["inside", "crossing", "triarea"])
def test_a_collinear_world_is_refused(name):
    x = np.random.default_rng(0).uniform(size=30)
    with pytest.raises(InputError, match=f"{name}: .*collinear"):
        worlds.generate(World.from_table(table(x=x, y=0.3 * x + 0.1)), name, 10)


def test_coincident_points_are_drawn_again():
    world = World.from_table(table(x=[0, 1, 5] * 10, y=[0, 3, 1] * 10))
    chosen = [BUILT_IN["compass"], BUILT_IN["angle"]]
    for group in sampling.draw(world.positions, chosen, 400, np.random.default_rng(0)):
        corners = group.entities % 3
        assert len(corners) == 200
        assert (corners[:, 1:] != corners[:, :-1]).all()


def test_a_task_of_the_users(world, monkeypatch):
    monkeypatch.setattr(task_lookup, "REGISTERED", {})
    worlds.register_task(Task("east", 2, lambda p: (p[:, 1, 0] - p[:, 0, 0]) / 1000, "number"))
    bins = [int(row["completion"].replace(" ", "")) for row in worlds.generate(world, "east", 300)]
    assert np.median(bins) == pytest.approx(50, abs=6)  # negative answers are not clipped to 0
    with pytest.warns(PostprintWarning, match="coarse_answers"):
        worlds.generate(world, "east", 1, format="text")
