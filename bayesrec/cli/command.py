"""Turning a function into a command: shared groups of options, their help, and guarded outputs."""

import dataclasses
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from bayesrec.cli.messages import plain_messages
from bayesrec.errors import InputError

_OUTPUTS = ("out", "save")  # every other path is an input


class SectionedHelp(TyperCommand):
    """Lists each group of options under its own heading, in plain text that is never cut off."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the sections."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Return `function` with each dataclass parameter spread into its fields, which Typer makes options."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in own.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    flat = [parameter for name, parameter in own.items() if name not in groups]
    flat += [field for group in groups.values() for field in inspect.signature(group).parameters.values()]

    @functools.wraps(function)
    def command(**given: Any) -> None:
        with plain_messages(set(given)):
            paths = {name: value for name, value in given.items() if isinstance(value, Path)}
            for name in _OUTPUTS:
                if name in paths:
                    require_output(paths.pop(name), paths.values())
            for name, group in groups.items():
                fields = {field.name: given.pop(field.name) for field in dataclasses.fields(group)}
                given[name] = group(**fields)
            function(**given)

    command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    vars(command)["__signature__"] = inspect.Signature(
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    )
    return command


def require_output(path: Path, others: Iterable[Path]) -> None:
    """Refuse, before any work, an output that can't be written or would replace one of the `others`."""
    from bayesrec.posterior.storage import require_writable

    target = path.expanduser().resolve()
    for other in others:
        source = other.expanduser().resolve()
        # An input may be a member of an archive, or a folder of pages.
        if source == target or (
            target.is_file()
            and (
                target in source.parents
                or source in target.parents
                or (source.exists() and source.samefile(target))
            )
        ):
            raise InputError(
                f"Writing {path} would overwrite {other}, which this command uses. Name another file."
            )
    require_writable(path)
