import gzip

import pytest
from pyscipopt import Model, quicksum

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.optimization.branching import solve
from postprint.optimization.branching.files.problem_files import check_whole, read_problem

WRITTEN_BY_HAND = {
    "cnf": "c three clauses\np cnf 12 3\n1 2 0\n-1 3 0\n-2 -3 12 0\n",
    "wbo": "* #variable= 2 #constraint= 2\nsoft: 6 ;\n[2] +1 x1 >= 1 ;\n-1 x1 -1 x2 >= -1 ;\n",
    "osil": '<osil><instanceData><variables numberOfVariables="1">\n<var name="x" ub="1"/>\n'
    "</variables>\n</instanceData>\n</osil>\n",
}


def whole_text(ending, folder):
    if ending in WRITTEN_BY_HAND:
        return WRITTEN_BY_HAND[ending]
    model = Model()
    model.hideOutput()
    x = [model.addVar(f"x{number}", vtype="B") for number in (1, 2, 3)]
    model.addCons(quicksum((11 + index) * each for index, each in enumerate(x)) <= 24)
    model.addCons(x[0] + 12 * x[2] <= 12)
    model.setObjective(-10 * x[0] - 11 * x[1] - 14 * x[2])
    model.writeProblem(str(folder / f"whole.{ending}"), verbose=False)
    return (folder / f"whole.{ending}").read_text()


def read(path):
    check_whole(path)
    model = Model()
    model.hideOutput()
    read_problem(model, path)


@pytest.mark.parametrize(
    "ending", ["lp", "rlp", "pip", "mps", "cip", "opb", "fzn", "nl", *WRITTEN_BY_HAND]
)
def test_no_beginning_of_a_file_passes_for_the_whole(ending, tmp_path, write):
    text = whole_text(ending, tmp_path)
    packed, last = gzip.compress(text.encode()), len(text.rstrip())
    read(write(f"p.{ending}", text))
    check_whole(write(f"p.{ending}.gz", packed))
    line_ends = [place + 1 for place in range(last) if text[place] == "\n"]
    for cut in [*line_ends[-8:], last - 2, last - 1]:
        with pytest.raises(InputError):
            read(write(f"p.{ending}", text[:cut]))
    for content in (packed[:-4], gzip.compress(text[: line_ends[-1]].encode())):
        with pytest.raises(InputError):
            read(write(f"p.{ending}.gz", content))


LP = "Maximize\n 5 x + 4 end_y\nSubject To\n end: 6 x + 4 end_y <= 24\n x + 2 end_y <= 6\n"


@pytest.mark.parametrize("rest", ["", "\\ the end\n", "Generals\nx\nend"])
@pytest.mark.parametrize("name", ["p.lp", "p.LP.Z"])
def test_an_lp_file_that_lost_its_integers_is_not_solved(write, name, rest):
    with pytest.raises(InputError, match=r"cut short: .*(End|end_y)"):
        solve("start", write(name, LP + rest))


@pytest.mark.parametrize("rest", ["End", "end\n", " END", "End \\ of the file"])
def test_any_end_will_do(write, rest):
    assert solve("start", write("p.lp", f"{LP}Generals\n x end_y\n{rest}")).objective == 20


@pytest.mark.parametrize(
    "text",
    [
        "Maximize\n obj: +5 x +4 end",  # cut inside the first mention of end_y
        "max\nobj:\n+5 x\n+4 end\ns.t.\nc:\n+1 x\n+1 end\n<= 3\nend\n",
        "Maximize\n x\nSubject To\n x <= 9\n end - x >= 1\n end <= 2\nEnd\n",
        f"{LP}End\n{LP}End\n",
        *(
            f"Minimize\n obj: {name}\nSubject To\n c: x + 2 {name} >= 4\n x <= 1\nEnd\n"
            for name in ("max", "st", "bound", "gen", "int", "Bin", "sos")
        ),
    ],
)
def test_a_keyword_in_a_variables_place_is_refused(write, text):
    with pytest.raises(InputError, match=r"line \d+: SCIP takes '\w+' for a keyword"):
        solve("start", write("p.lp", text))


@pytest.mark.parametrize(
    "text",
    [
        "min -5 x - 4 y st -6 x - 4 y >= -24 bin: -x - 2 y >= -6 bounds -0 <= x gen x y end\n",
        "min\n -5 x - 4 max_y\nst\n 6 x + 4 max_y <= 24\n x + 2 max_y <= 6\ngen\n x max_y\n"
        "semi-continuous\nEnd\nThe end - of the notes\n",
    ],
)
def test_keywords_in_their_own_places_are_not(write, text):
    assert solve("start", write("p.lp", text)).objective == -20


def test_an_mps_file_that_pulp_wrote_keeps_its_sense(write):
    text = "NAME a\nROWS\n N OBJ\n L c\nCOLUMNS\n x OBJ 5 c 2\nRHS\n RHS c 8\nENDATA\n"
    assert solve("start", write("p.mps", f"*SENSE:Minimize\n{text}")).objective == 0
    with pytest.warns(PostprintWarning, match="sense_in_comment"):
        assert solve("start", write("p.mps", f"*SENSE:Maximize\n{text}")).objective == 20
