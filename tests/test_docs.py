"""Run the examples in the docs.

A page's `python` and `sh` blocks run in order, in one empty folder. A block with a title, such as
one that needs a server or takes minutes, is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MARKS = {"tpop": pytest.mark.hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")}
PAGES = [
    pytest.param(page, marks=MARKS.get(page.stem, ()))
    for page in sorted(DOCS.rglob("*.md"))
    if "generated" not in page.parts and BLOCK.search(page.read_text())
]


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
        else:
            shell = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True
            )
            assert shell.returncode == 0, f"{code}\n{shell.stderr}"
