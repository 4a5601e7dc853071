"""The traits that a scenario key can have. The keys themselves are in `scenario.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from scenarios.tunnels import TunnelFeature

Switch = Literal["on", "off"]

_SWITCH_ALIASES = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}
_COMMANDS_WITH_ALL_KEYS = ("run", "compare", "matrix", "nightly", "advise", "capacity")


@dataclass(frozen=True)
class TextPattern:
    """A regular expression that a key's whole value must match."""

    regex: str
    expected: str  # An error message reads "KEY should be <expected>".


@dataclass(frozen=True)
class Key:
    """A scenario key, with all that the parser, the command line and the reports know of it."""

    default: Any
    group: str  # The help and the reference list the key under this heading.
    description: str

    # These two come from the key's field in Scenario.
    name: str = ""
    annotation: Any = None

    # How a value is read

    # This function brings typed text to its standard spelling. A list's items each go through it.
    normalise: Callable[[str], str] = str.lower
    # These spellings, once normalised, stand for other values. A Switch needs none.
    aliases: Mapping[str, object] = field(default_factory=dict)
    # Free text must have a pattern, because it reaches config files and command lines.
    pattern: TextPattern | None = None

    # Where the key has an effect

    # A key for one end names the key for both ends that it overrides or adds to.
    common_key: str | None = None
    # A tunnel without this feature refuses any value but the default.
    needs: TunnelFeature | None = None
    # This function takes a Scenario. Where it returns False, the key's old and new defaults are
    # left out of the scenario's identity and of its reports.
    # It refuses no value: consistency.py does that.
    applies_if: Callable[[Any], bool] | None = None
    # The key shapes the lab's own link, so it is refused between two real machines.
    shapes_link: bool = False
    # netem cannot do what the key asks for, so any value but the default needs the lab's relay.
    needs_relay: bool = False

    # Stored results

    # Results of format 1 were measured with this value, if today's default can differ from it.
    # The names of stored folders and series depend on it, so it must never change.
    format_1_default: Any = None
    # If this is False, results that differ only in this key belong to one series in `history`.
    splits_series: bool = True

    # Reports

    # This is False for a key that only says how long to measure, or how to reach a machine.
    # Reports do not list such a key among the settings, nor tell scenarios apart by it.
    is_setting: bool = True
    # A report lists the key among the main settings, even when it is at its default.
    is_main_setting: bool = False
    # A scenario's title has key=value for a setting that is not at its default.
    in_title: bool = True

    # The command line

    # `--help` shows the key. It leaves the others to `--help-all`, so that it fits on a screen.
    in_short_help: bool = False
    # The commands in _COMMANDS_WITH_ALL_KEYS take every key, unless `not_for` names them. Any
    # other command takes a key only if `also_for` names it.
    not_for: tuple[str, ...] = ()
    also_for: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def is_list(self) -> bool:
        return bool(self.default == ())

    @property
    def choices(self) -> list[str]:
        """Returns the values that the key allows, or none if it takes a number or free text."""
        kinds = self.annotation, *get_args(self.annotation)
        literals = [kind for kind in kinds if get_origin(kind) is Literal]
        return [str(choice) for literal in literals for choice in get_args(literal)]

    @property
    def original_default(self) -> Any:
        """Returns the default that identities are measured from, which never changes."""
        return self.default if self.format_1_default is None else self.format_1_default

    def is_taken_by(self, command: str) -> bool:
        if command in _COMMANDS_WITH_ALL_KEYS:
            return command not in self.not_for
        return command in self.also_for

    def respell(self, text: str) -> object:
        """Returns typed text in its standard spelling, or the value that it is an alias for."""
        aliases = _SWITCH_ALIASES if self.annotation == Switch else self.aliases
        normalised = self.normalise(text)
        return aliases.get(normalised, normalised)
