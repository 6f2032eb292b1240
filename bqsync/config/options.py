"""How an option is declared.

One call of `option`, as the default of a dataclass field or of a command's parameter, gives the
flag, its help, its row in the reference and its checks. The options in `bqsync.config.spec` and
`bqsync.config.history` also get a `BQSYNC_*` variable and a key in `bqsync.toml`.
"""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from bqsync.config import values

REQUIRED: Any = MISSING


class Topic(StrEnum):
    """The panel of the help in which an option is shown. Panels appear in this order."""

    ARGUMENTS = "Arguments"
    OPTIONS = "Options"
    OUTPUT = "Output"
    DATASETS = "Datasets"
    HISTORY = "Job history"
    TRANSFER = "Across locations"
    SELECTION = "Selection"
    READING = "Masks and time travel"
    COMPARISON = "Comparison"
    PROTECTION = "Keys and tags"
    WRITING = "Writing and its guards"
    IDENTITY = "Identity"
    BACKUPS = "Backups"
    JOBS = "Jobs and cost"
    LOGS = "Logs"
    SETTINGS = "Saved settings"
    OLDER = "The older tool's"


@dataclass(frozen=True, kw_only=True)
class Option:
    """The declaration of one option."""

    default: Any
    topic: Topic
    help: str
    # Turns what the user wrote into the field's plain value; see `values`.
    read: Callable[[Any], object]
    # Stands for the value in the help, as in --max-delete N.
    metavar: str = ""
    # Checks the field's value, or each of its items, for `Settings`; see `parsers`.
    parse: Callable[[Any], object] | None = None
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    # False if an empty value, as left by an unset shell variable, would be dangerous.
    allow_empty: bool = True
    # False if the option changes only how a run goes, and not what counts as in sync.
    # Changing such an option makes a run read no object that it would have skipped.
    defines_copy: bool = True
    # The commands that have the flag, if not every command that takes a `Spec`.
    commands: tuple[str, ...] = ()
    # The option and value that this one goes with. Choosing another value in a higher layer, such
    # as a flag over the config file, unsets this option in the layers below.
    goes_with: tuple[str, str] | None = None
    # An argument with no flag.
    positional: bool = False
    # No flag and no variable, for tables such as [[rules]].
    file_only: bool = False
    # The flag's name, with underscores, if it differs from the field's.
    alias: str = ""
    # These two are filled in from where the option is declared.
    name: str = ""
    is_saved: bool = False

    @property
    def key(self) -> str:
        return self.alias or self.name

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def is_switch(self) -> bool:
        return self.read is values.switch

    @property
    def is_list(self) -> bool:
        return self.read in values.LIST_READERS

    def range_problems(self, value: Any) -> Iterator[str]:
        """Yield a message if the value is outside the choices or the limits."""
        if value is None:
            return
        if self.choices and value not in self.choices:
            yield f"{self.flag}: {value!r} is not one of {', '.join(self.choices)}"
        if self.minimum is not None and not value >= self.minimum:
            yield f"{self.flag}: {value} is too small; give {self.minimum} or more"
        elif self.maximum is not None and not value <= self.maximum:
            yield f"{self.flag}: {value} is too large; give {self.maximum} or less"

    def as_field(self) -> Any:
        """Return a dataclass field that carries this declaration."""
        if isinstance(self.default, dict):
            return field(default_factory=dict, metadata={Option: self})
        return field(default=self.default, metadata={Option: self})


def option(
    default: object,
    topic: Topic,
    help: str,
    metavar: str = "",
    read: Callable[[Any], object] | None = None,
    **details: Any,
) -> Any:
    """Declare an option. `details` are the other attributes of `Option`.

    Without `read`, it is a choice if it has `choices`, text if it has a `metavar`, and otherwise
    a switch.
    """
    if choices := details.get("choices"):
        read, metavar = values.choice(*choices), metavar or "|".join(choices)
    read = read or (values.text if metavar else values.switch)
    declared = Option(
        default=default, topic=topic, help=help, metavar=metavar, read=read, **details
    )
    return declared.as_field()


def declared_by(declaration: Field[Any], name: str) -> Option:
    """Return the option that a field or a parameter of this name declares."""
    found: Option = declaration.metadata[Option]
    return replace(found, name=name)


def options_of(group: Any) -> dict[str, Option]:
    """Return the options of a dataclass, by field name."""
    return {each.name: declared_by(each, each.name) for each in fields(group)}
