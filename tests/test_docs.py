"""Run the examples in the docs.

A page's `python` and `sh` blocks run in order, in one empty folder. A block with a title, such as
one that needs a server or takes minutes, is not run.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from postprint import __version__
from postprint.cli import main

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MARKS = {"tpop": pytest.mark.hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")}
PAGES = [
    pytest.param(page, marks=MARKS.get(page.stem, ()))
    for page in sorted(DOCS.rglob("*.md"))
    if BLOCK.search(page.read_text())
]


def plain_commands(code):
    """Return a block's commands if they need no shell: a process each would import torch anew."""
    lines = [line for line in code.replace("\\\n", " ").splitlines() if line.strip()]
    unquoted = re.sub(r'"[^"$`]*"|\'[^\']*\'|#.*', "", code)
    if re.search(r"[|<>&;$*?(){}~`]", unquoted) or not all(
        x.startswith("postprint ") for x in lines
    ):
        return []
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    text, names = page.read_text(), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(lines_before + code, str(page), "exec"), names)
        elif commands := plain_commands(code):
            for arguments in commands:
                assert main(arguments) == 0, arguments
        else:
            shell = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True
            )
            assert shell.returncode == 0, f"{code}\n{shell.stderr}"


def test_every_page_has_todays_tables():
    generate = runpy.run_path(DOCS / "generate.py")
    stale = [x.name for x in generate["PAGES"] if x.read_text() != generate["current_text"](x)]
    assert stale == [], "Run `make docs`."
    assert "<!-- scoreboard -->" in (DOCS.parent / "README.md").read_text()


def test_the_citation_has_todays_version():
    assert f"\nversion: {__version__}\n" in (DOCS.parent / "CITATION.cff").read_text()


def test_every_warning_code_is_explained():
    sources = [path.read_text() for path in (DOCS.parent / "src").rglob("*.py")]
    codes = {code for text in sources for code in re.findall(r'(?:warn\(|code=)\s*"(\w+)"', text)}
    pages = "".join(x.read_text() for x in DOCS.rglob("*.md"))
    assert "poor_fit" in codes
    assert [code for code in sorted(codes) if f"`{code}`" not in pages] == []
