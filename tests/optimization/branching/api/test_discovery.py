import functools
import json
import warnings
import zlib
from collections import Counter

import numpy as np
import pytest

from postprint import PostprintWarning
from postprint.core.errors import InputError, UnavailableError
from postprint.llm import Completion, ScriptedModel
from postprint.optimization import branching
from postprint.optimization.branching import Policy
from postprint.optimization.branching.algorithm.features import FEATURES
from postprint.optimization.branching.algorithm.formula import BUILTINS

discover = functools.partial(branching.discover, keep_settings=True)  # test_race.py has the race

# A planted world: each of these features multiplies the nodes of a policy that uses it.
EFFECTS = {"conflict": 0.3, "cand_share": 0.5, "obj": 0.7, "degree": 4.0}
GOOD = "w = param(1, 0, 2)\nscore = w*conflict"


def planted(request):
    if "policy" not in request:
        return {"seconds": 2.0}
    features = Policy(request["policy"]).features
    noise = zlib.crc32(f"{request['policy']}{request['path'][-6:]}".encode()) % 10
    return {"nodes": round(400 * np.prod([EFFECTS.get(name, 1) for name in features])) + noise}


def fenced(text):
    return f"Here you are:\n```python\n{text}\n```\nGood luck."


def outcomes(found):
    return [row["outcome"] for row in found.history]


def test_the_screen_finds_planted_features_and_the_test_files_stay_unseen(auctions, fake_solver):
    requests = fake_solver(planted)
    found = discover(auctions, iterations=1, calls=1, search_settings="lean")
    assert {"conflict", "cand_share", "obj"} < set(found.policy.features)
    assert (found.policy.origin, found.verdict) == ("mutation", "use_policy")
    assert [len(found.split[part]) for part in ("train", "validation", "test")] == [4, 4, 6]
    search, test = requests[: found.solves], requests[found.solves :]
    assert {each["path"] for each in test} == set(found.split["test"])
    assert not {each["path"] for each in search} & set(found.split["test"])
    assert {each["settings"][0] for each in search} == {"lean"}
    assert Counter((each["settings"][0], each.get("rule")) for each in test) == {
        ("default", rule): 6 for rule in (None, "relpscost", "pscost")
    }


def test_a_scripted_model_drives_repair_duplicates_and_the_filter(auctions, fake_solver):
    requests = fake_solver(planted)
    retuned_start = BUILTINS["start"].replace("1.0", "0.3").replace("gain", "g")
    replies = ["score = np.sqrt(frac)", fenced(GOOD), fenced(retuned_start), "Sorry.", "import os"]
    replies.insert(3, fenced("w = param(1, 0, 2)\nscore = w*degree"))
    model = ScriptedModel([*replies, fenced(GOOD)])
    found = discover(auctions, llm=model, iterations=5, calls=3)
    assert outcomes(found) == ["improved", "duplicate", "filtered", "invalid", "duplicate"]
    assert (found.proposals, found.invalid, found.duplicates) == (5, 1, 2)
    assert (found.policy.origin, found.policy.features) == ("llm:scripted", ("conflict",))
    assert sum("degree" in each.get("policy", "") for each in requests) == 4  # never tuned

    assert "line 1: an attribute is not allowed" in model.conversations[1][-1]["content"]
    grammar, task = (message["content"] for message in model.conversations[-1])
    assert all(name in grammar for name in FEATURES)
    assert task.count("```\n\n") == 3
    assert all(part in task for part in ("60 variables", "w*conflict", "an import", "same formula"))
    assert auctions[0].parent.name not in task


def test_after_five_useless_proposals_mutation_takes_over(auctions, fake_solver):
    fake_solver(planted)
    model = ScriptedModel(lambda messages: fenced(BUILTINS["general"]))
    with pytest.warns(PostprintWarning, match="llm_abandoned"):
        found = discover(auctions, llm=model, iterations=7, calls=1)
    assert [row["origin"] for row in found.history] == ["llm:scripted"] * 5 + ["mutation"] * 2
    assert (model.calls, found.policy.origin) == (2 + 4, "mutation")  # two programs, and a batch


def test_mutation_never_passes_off_a_models_program_as_its_own(auctions, fake_solver):
    fake_solver(planted)
    best = "score = tanh(conflict * cand_share * obj)"
    with pytest.warns(PostprintWarning, match="llm_abandoned"):
        found = discover(auctions, llm=ScriptedModel(lambda _: best), iterations=12, calls=1)
    assert not any("tanh" in row["program"] for row in found.history if row["origin"] == "mutation")


def test_a_local_model_writes_terms_and_hears_what_came_of_them(auctions, fake_solver):
    fake_solver(planted)
    terms = ["conflict * frac", "degree", "frac * conflict", "__import__('os')", *["obj"] * 4]
    model = ScriptedModel([json.dumps({"term": term}) for term in terms], name="hf/small")
    found = discover(auctions, llm=model, iterations=5, calls=1)
    assert outcomes(found)[:4] == ["improved", "filtered", "duplicate", "invalid"]
    assert (found.policy.origin, model.calls) == ("llm:hf/small", 8)
    assert "norm(conflict * frac)" in found.policy.text
    first, later = model.conversations[0], model.conversations[-1]
    assert first[0] == later[0]  # which a local model reads only once
    assert all(part in later[1]["content"] for part in ("conflict * frac (costs 12", "degree (wor"))


def test_a_resumed_run_equals_an_unbroken_one_and_repeats_nothing(auctions, fake_solver, tmp_path):
    def answer(request):
        if len(requests) == interrupt:
            raise KeyboardInterrupt
        return planted(request)

    def new_model():
        return ScriptedModel([Completion("score = obj", "length"), *[GOOD] * 7])

    def run(model):
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):
            return discover(auctions, llm=model, iterations=8, calls=2, out=tmp_path / "p.branch")

    requests, interrupt = fake_solver(answer), None
    unbroken, solves = run(new_model()), len(requests)
    for stop_at in (21, 60, 124):  # tuning, the screen, the final test
        requests.clear()
        (tmp_path / "p.branch").unlink()
        model, interrupt = new_model(), stop_at
        with pytest.raises(KeyboardInterrupt):
            run(model)
        assert run(model) == unbroken
        assert model.calls == 2 + 2 + 4
        assert len(requests) == solves + 1  # the solve that was interrupted
        assert Policy.load(tmp_path / "p.branch") == unbroken.policy
        assert {path.name for path in tmp_path.iterdir()} == {"p.branch", "p.branch.set"}


def test_a_resumed_run_refuses_other_settings_but_can_be_cut_short(auctions, fake_solver, tmp_path):
    def interrupt(messages):
        if model.calls == 2:
            raise KeyboardInterrupt
        return GOOD

    fake_solver(planted)
    model = ScriptedModel(interrupt)
    options = {"llm": model, "calls": 1, "out": tmp_path / "p.branch"}
    with pytest.raises(KeyboardInterrupt):
        discover(auctions, **options)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        discover(auctions, seed=1, **options)
    assert discover(auctions, iterations=1, **options).policy.text == GOOD


def test_the_model_can_change_until_it_has_answered(auctions, fake_solver, tmp_path):
    def run(replies, name):
        model = ScriptedModel(replies, name=name)
        return discover(auctions, llm=model, iterations=1, calls=1, out=tmp_path / "p.branch")

    requests = fake_solver(planted)
    with pytest.raises(UnavailableError):
        run([], "misspelled")
    solves = len(requests)
    with pytest.raises(UnavailableError):
        run(["no program"], "right")
    assert len(requests) == solves
    with pytest.raises(InputError, match="started with right, and now has other"):
        run([GOOD], "other")
    assert run([GOOD], "right").policy.origin == "llm:right"


def test_a_prompt_that_is_too_long_is_not_sent_again_longer(auctions, fake_solver):
    fake_solver(planted)
    model = ScriptedModel(lambda messages: Completion("", "prompt_too_long"))
    with pytest.warns(PostprintWarning, match="prompt_too_long"):
        found = discover(auctions, llm=model, iterations=1)
    assert (outcomes(found), model.calls) == (["invalid"], 1)


def test_a_folder_of_the_users_is_never_taken_for_checkpoints(auctions, tmp_path):
    (tmp_path / "p.branch.partial").mkdir()
    (tmp_path / "p.branch.partial" / "notes").touch()
    with pytest.raises(InputError, match="needed for checkpoints"):
        discover(auctions, out=tmp_path / "p.branch")


def test_the_budget_ends_the_search_within_one_batch(auctions, fake_solver):
    fake_solver(planted)
    found = discover(auctions, iterations=1000, calls=3, budget=150)
    assert 150 <= found.search_seconds <= 150 + 4 * 3


def test_few_files_are_filled_up_with_distinct_copies(auctions, bare):
    with pytest.warns(PostprintWarning) as caught:
        found = discover(auctions[:3], iterations=0, settings=bare)
    assert any("covers these files only" in str(each.message) for each in caught)
    assert len({name for names in found.split.values() for name in names}) == 4 + 4 + 8
    assert found.policy.origin == "builtin"
