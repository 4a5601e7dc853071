"""Defines a caution: a warning about a figure, stored as a code and its values.

Only `table.py` turns it into a sentence.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from analysis.formats.cautions.table import TABLE


class Caution(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, frozen=True)

    code: str
    role: str | None = Field(default=None, description="The end that it is about, if only one")
    values: dict[str, JsonValue] = {}
    invalidates: list[str] = Field(
        default=[],
        description="The figures from which nothing may be derived. "
        "An invalid throughput is a lower bound",
    )
    where: str | None = Field(default=None, description="The variant, step or cell it is about")

    @model_validator(mode="after")
    def _can_be_worded(self) -> Self:
        try:
            str(self)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise ValueError(f"its values are not those of the caution {self.code}") from None
        return self

    def __str__(self) -> str:
        values: dict[str, Any] = {**self.values, "role": self.role}
        if not (row := TABLE.get(self.code)):
            text = f"A later release gave the caution `{self.code}`. Upgrade ovpnlab to read it."
        elif isinstance(row.sentence, str):
            text = row.sentence.format_map(values)
        else:
            text = row.sentence(**values)
        return f"{self.where}: {text}" if self.where else text

    def __hash__(self) -> int:
        return hash(str(self))

    def about(self, where: str) -> "Caution":
        """Returns a copy that names its variant, step or cell, for a document of several
        results."""
        return self.model_copy(update={"where": where})


def caution(code: str, role: str | None = None, **values: Any) -> Caution:
    """Makes a caution that invalidates the figures which the table lists for its code."""
    return Caution(code=code, role=role, values=values, invalidates=list(TABLE[code].invalidates))
