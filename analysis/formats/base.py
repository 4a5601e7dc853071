"""Defines the base classes and field types of all stored documents."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    computed_field,
    model_validator,
)

from analysis.formats.cautions import Caution
from analysis.formats.cautions.row import Figure
from analysis.formats.cautions.table import DISTURBED
from analysis.formats.migration import documents as migration
from scenarios.scenario import KEYS, LaterScenario, Scenario

Status = Literal["ok", "failed", "unsupported"]

# The range includes 1970, because a board without a real-time clock starts there.
Moment = Annotated[
    AwareDatetime,
    Field(ge=datetime(1969, 1, 1, tzinfo=UTC), le=datetime(3000, 1, 1, tzinfo=UTC)),
]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class Document(Model):
    """The fields that every saved document starts with."""

    format: Literal[2] = 2
    started_at: Moment
    cautions: list[Caution] = []

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        is_format_1 = isinstance(stored, dict) and stored.get("format") == 1
        return migration.document(stored) if is_format_1 else stored

    @computed_field(description="The sentence of each caution")  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        return [str(each) for each in self.cautions]

    def doubt_about(self, figure: Figure) -> Caution | None:
        """Returns the first caution that invalidates this figure."""
        return next((each for each in self.cautions if figure in each.invalidates), None)

    @property
    def is_disturbed(self) -> bool:
        """Returns whether too few trials were undisturbed. Measuring again can fix that."""
        return any(each.code == DISTURBED for each in self.cautions)


def _read_scenario(stored: Any, validate: ValidatorFunctionWrapHandler) -> Scenario:
    """Validates a stored scenario.

    It fills in the keys that an earlier release lacked. Keys that a later release added are kept as
    JSON text, in a `LaterScenario`, so that they can be written back.
    """
    scenario: Scenario = validate(
        migration.scenario(stored) if isinstance(stored, dict) else stored
    )
    # The default clock is `auto`, which is always resolved before a scenario is stored.
    if scenario.clock == Scenario.clock:
        raise ValueError("it does not say which clock ran")
    if not isinstance(stored, dict):
        return scenario
    if missing := migration.missing_keys(stored):
        raise ValueError(f"it lacks {min(missing)}")
    if not (unknown := stored.keys() - KEYS.keys()):
        return scenario
    further = tuple((key, json.dumps(stored[key], sort_keys=True)) for key in sorted(unknown))
    return LaterScenario(**vars(scenario), further=further)


def _write_scenario(scenario: Scenario, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
    """Serialises a scenario's keys, together with any that a later release had added."""
    # This function has no return type, because the published schema would then describe that type
    # instead of the keys.
    known = serialize(Scenario(**{key: getattr(scenario, key) for key in KEYS}))
    return known | {
        key: json.loads(value) for key, value in scenario.keys_of_later_releases().items()
    }


# A field of this type keeps the scenario keys that this release does not know.
StoredScenario = Annotated[Scenario, WrapValidator(_read_scenario), WrapSerializer(_write_scenario)]
