"""What every method owes its users. A method joins these tests by having a row in the catalog."""

import importlib
import json
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from postprint import UnavailableError
from postprint.catalog import METHODS
from postprint.core import extras

ROOT = Path(__file__).parent.parent
HEAVY = {"numpy", "pandas", "scipy", "sklearn", "numba", "matplotlib", "torch", "jax", "rich"}
OPTIONAL = {module for modules in extras.EXTRAS.values() for module in modules}

# Run in a fresh Python, where every optional module is made to look absent.
HELP_SCRIPT = """
import contextlib, io, json, sys
blocked, commands = json.load(sys.stdin)
sys.modules.update(dict.fromkeys(blocked))
from postprint.cli import main
pages = []
for command in commands:
    with contextlib.redirect_stdout(io.StringIO()) as page:
        pages.append([main([*command, "--help"]), page.getvalue()])
loaded = [name for name, module in sys.modules.items() if module is not None]
json.dump([pages, loaded], sys.stdout)
"""


@pytest.fixture(params=METHODS.values(), ids=list(METHODS))
def method(request):
    return request.param


def test_help_is_light_needs_no_extra_and_shows_an_example(method, verbs_of):
    commands = [[], ["list"], ["check"], [method.name]]
    commands += [[method.name, *path.split()] for path in verbs_of(method.name)]
    child = subprocess.run(
        [sys.executable, "-c", HELP_SCRIPT],
        input=json.dumps([sorted(OPTIONAL), commands]),
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    pages, loaded = json.loads(child.stdout)
    assert not HEAVY & set(loaded)
    for command, (status, page) in zip(commands, pages, strict=True):
        assert status == 0
        assert " ".join(["postprint", *command]) in page.partition("Example:")[2], command


def test_every_verb_takes_the_shared_flags_and_explains_its_own(method, verbs_of):
    for path, command in verbs_of(method.name).items():
        assert {"--json", "--quiet"} <= {flag for each in command.params for flag in each.opts}
        assert command.help, path
        assert [each.name for each in command.params if not each.help] == [], path


def test_a_missing_extra_gives_its_install_command(method, postprint, monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda module: module not in OPTIONAL)
    [row] = [
        row for row in postprint("list", "--json").json["methods"] if row["name"] == method.name
    ]
    assert row["installed"] == (method.extra is None)
    if method.extra:
        for command in ([method.name, "demo"], ["check", method.name]):
            outcome = postprint(*command)
            assert (outcome.status, outcome.out) == (3, "")
            assert f'pip install ".[{method.extra}]"' in outcome.err
    if method.extra and method.name != "pergrad":  # whose two frameworks each ask for their own
        package = importlib.import_module(method.package)
        with pytest.raises(UnavailableError, match="pip install"):
            package.__getattr__(package.__all__[0])


def test_every_documented_name_imports_and_every_public_one_is_documented(method):
    package = importlib.import_module(method.package)
    reference = (ROOT / "docs" / "reference.md").read_text().split(f"## {method.name}\n")[1]
    listed = re.findall(r"postprint[\w.]*\w", reference.partition("\n## ")[0])
    assert [name for name in listed if not pkgutil.resolve_name(name).__doc__] == []
    assert package.__all__
    assert {f"{method.package}.{name}" for name in package.__all__} <= set(listed)


def test_every_name_that_the_docs_import_or_list_exists():
    text = "".join(x.read_text() for x in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    names = set(re.findall(r"(?:::: |`)(postprint(?:\.\w+)+)[`\n]", text))
    for module, imported in re.findall(r"from (postprint[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{name.split()[0]}" for name in imported.split(",")}
    assert len(names) > 150
    for name in names:
        pkgutil.resolve_name(name)


def test_results_are_a_full_run_of_todays_claims(method):
    [result] = json.loads((ROOT / "results" / f"{method.name}.json").read_text())["results"]
    declared = importlib.import_module(f"{method.package}.claims").claims
    assert (result["method"], result["preset"]) == (method.name, "full")
    assert [(claim["id"], claim["kind"], claim["bar"]) for claim in result["claims"]] == [
        (claim.id, claim.kind, claim.bar) for claim in declared
    ]
    assert not any(claim["crashed"] for claim in result["claims"])


def test_the_docs_and_the_readme_have_the_method(method):
    page = (ROOT / "docs" / "methods" / f"{method.name}.md").read_text()
    assert f"<!-- results -->\n\n`postprint check {method.name} --preset full" in page
    assert "```python\n" in page
    assert "```sh\n" in page
    for file in ("mkdocs.yml", "README.md"):
        assert f"methods/{method.name}.md" in (ROOT / file).read_text(), file


def test_the_known_extras_are_those_of_the_package():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = declared["optional-dependencies"]
    assert set(groups) - {"all", "bench", "dev", "docs"} == set(extras.EXTRAS)
    [everything] = groups["all"]
    assert set(everything.removeprefix("postprint[").rstrip("]").split(",")) == set(extras.EXTRAS)
    assert {method.extra for method in METHODS.values()} - {None} <= set(extras.EXTRAS)
