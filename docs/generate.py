"""Write the tables that the docs include, from `results/` and the catalog, into `generated/`."""

import json
from pathlib import Path

from postprint.catalog import METHODS
from postprint.claims import markdown_results, markdown_scoreboard

DOCS = Path(__file__).parent


def methods_table() -> str:
    """Return the catalog as Markdown."""
    rows = [
        f"| [{method.name}](methods/{method.name}.md) | {method.job} | {method.host} | "
        f"{f'`{method.extra}`' if method.extra else 'none'} | {method.fidelity} |\n"
        for method in METHODS.values()
    ]
    return "| Method | Job | Works with | Extra | Follows |\n|---|---|---|---|---|\n" + "".join(
        rows
    )


def main() -> None:
    """Write a file for each method's results, the scoreboard, and the table of methods."""
    results = {
        name: json.loads((DOCS.parent / "results" / f"{name}.json").read_text())["results"][0]
        for name in METHODS
    }
    pages = {name: markdown_results(result) for name, result in results.items()}
    pages |= {"scoreboard": markdown_scoreboard(list(results.values())), "methods": methods_table()}
    (DOCS / "generated").mkdir(exist_ok=True)
    for name, text in pages.items():
        (DOCS / "generated" / f"{name}.md").write_text(text)


if __name__ == "__main__":
    main()
