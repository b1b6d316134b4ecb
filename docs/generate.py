"""Write the tables that come from `results/` and the catalog into the docs and the README."""

import json
import re
from pathlib import Path
from typing import Any

from postprint.catalog import METHODS
from postprint.claims import markdown_results, markdown_scoreboard

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", DOCS / "index.md", *sorted(DOCS.glob("methods/*.md"))]


def methods_table(pages: str) -> str:
    """Return the catalog as Markdown, with links into the folder `pages`."""
    rows = [
        f"| [{method.name}]({pages}/{method.name}.md) | {method.job} | {method.host} | "
        f"{f'`{method.extra}`' if method.extra else 'none'} | {method.fidelity} |\n"
        for method in METHODS.values()
    ]
    header = "| Method | Job | Works with | Extra | Follows |\n|---|---|---|---|---|\n"
    return header + "".join(rows)


def current_text(page: Path) -> str:
    """Return a page with today's table between each `<!-- NAME -->` and `<!-- end -->`.

    A table is `methods`, `scoreboard`, or `results`: those of the method that the page is about.
    """

    def table(name: str) -> str:
        if name == "methods":
            return methods_table((DOCS / "methods").relative_to(page.parent).as_posix())
        if name == "scoreboard":
            return markdown_scoreboard([_result(method) for method in METHODS])
        return markdown_results(_result(page.stem))

    return re.sub(
        r"<!-- (methods|scoreboard|results) -->\n.*?<!-- end -->",
        lambda marked: f"<!-- {marked[1]} -->\n\n{table(marked[1])}\n<!-- end -->",
        page.read_text(),
        flags=re.DOTALL,
    )


def _result(method: str) -> Any:
    return json.loads((DOCS.parent / "results" / f"{method}.json").read_text())["results"][0]


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current_text(page))
