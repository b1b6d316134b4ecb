"""`--help` with its flags under headings. typer's own groups need rich, which is slow."""

from typing import Any

from typer.core import TyperCommand

_GROUPS = {
    "Columns": "target features context ignore continuous levels weight maximize gains",
    "Rules": "where bound objective choose_from",
    "Questions": "given start max_change top differ sweep",
    "Output": "out html force json quiet",
    "Model and search": "structure loss log_target epochs seed trust time_limit",
    "Reading tables": "sheet header_line delimiter decimal encoding totals_row",
}
_FEW_FLAGS = 12


class GroupedCommand(TyperCommand):
    """A command that sorts its flags into groups, if it has many."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments, and then each group that has any flags."""
        heading = {name: title for title, names in _GROUPS.items() for name in names.split()}
        parameters = self.get_params(ctx)
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *_GROUPS)
        }
        for parameter in parameters:
            title = heading.get(str(parameter.name)) if len(parameters) > _FEW_FLAGS else None
            if record := parameter.get_help_record(ctx):
                is_argument = parameter.param_type_name == "argument"
                sections["Arguments" if is_argument else title or "Options"].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
