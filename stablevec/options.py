"""Every option, declared once for the Python interface, the command line and the manifest."""

import codecs
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stablevec import clock
from stablevec.errors import InputError

MAX_DIM = 4096


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone, such as Europe/Madrid') from None


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding, such as cp1252 or utf-16') from None


Duration = Annotated[str, BeforeValidator(clock.canonical)]


class Record(BaseModel):
    """An immutable model that is built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Options(Record):
    def updated(self, given: Mapping[str, Any]) -> Self:
        """A copy with those of the `given` options that are this group's and are not None."""
        fields = type(self).model_fields
        mine = {key: value for key, value in given.items() if key in fields and value is not None}
        try:
            return self.model_validate(self.model_dump() | mine)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{flag(str(fault['loc'][0]))}: {reason}.") from None

    def flags(self) -> str:
        return " ".join(f"{flag(name)} {value}" for name, value in self if value)


def refuse_unknown(given: Mapping[str, Any], *groups: type[Options]) -> None:
    known = [name for group in groups for name in group.model_fields]
    if unknown := sorted(given.keys() - known):
        raise InputError(f'There is no option "{unknown[0]}" here (found: {", ".join(known)}).')


class Reading(Options):
    """How rows become events and sessions. A space remembers what it was trained with."""

    client_column: str = Field(default="client_id", description="Column with the client's id.")
    page_column: str = Field(default="page", description="Column with the page's name.")
    time_column: str = Field(default="timestamp", description="Column with the event's time.")
    session_column: str | None = Field(
        default=None,
        description='Column with the session id: session_id if there is one; "" for none.',
    )
    dwell_column: str | None = Field(
        default=None,
        description='Column with seconds on the page: dwell_seconds if there is one; "" for none.',
    )
    order_column: str = Field(
        default="", description="Column of whole numbers that orders events with equal times."
    )
    session_gap: Duration = Field(
        default="30m", description="Idle time that ends a session without an id."
    )
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        default="UTC", description="Zone of times that name none, in events and in options."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="How to read dates such as 03/04/24."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] = Field(
        default="utf-8", description="Encoding of CSV and JSON files."
    )

    def instant(self, when: clock.When | None) -> datetime | None:
        return None if when is None else clock.instant(when, self.timezone)


class Training(Options):
    """How a space is trained. Each refresh trains its fresh model the same way."""

    trainer: Literal["skipgram"] = Field(default="skipgram", description="Training method.")
    dim: int = Field(default=40, ge=2, le=MAX_DIM, description="Length of each vector.")
    context: int = Field(
        default=5, ge=1, le=100, description="Pages on each side that count as neighbours."
    )
    seed: int = Field(default=0, ge=0, lt=2**63, description="Seed of all random choices.")


class Admission(Options):
    """What a page needs to enter a space. A space remembers what it was trained with."""

    min_count: int = Field(default=10, ge=1, description="Events that a page needs to be trained.")
    min_clients: int = Field(
        default=3, ge=1, description="Distinct clients that a page needs before its name is stored."
    )


class Placing(Options):
    """How a refresh places new pages."""

    preset: Literal["default", "paper"] = Field(
        default="default", description="paper: the paper's matcher rule, and its GRU mirror."
    )
    mirror: Literal["ridge", "svd", "dense", "resnet", "attention", "gru"] = Field(
        default="ridge", description="Map from the fresh model to the frozen space."
    )
    loss: Literal["mse", "cosine"] = Field(default="mse", description="Loss of a neural mirror.")
    dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout of a neural mirror.")
    max_error: float = Field(
        default=0.75, gt=0, le=1e6, description="The gate: the mirror's largest relative error."
    )
    match: Literal["mean", "best"] = Field(
        default="mean", description="What a match takes: its candidates' mean, or the nearest one."
    )
    max_distance: float = Field(
        default=0.1, ge=0, le=1, description="Names match below this normalized edit distance."
    )
    min_similarity: float = Field(
        default=0.75, ge=-1, le=1, description="A match needs a cosine above this."
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return (cls(mirror="gru") if given.get("preset") == "paper" else cls()).updated(given)


class Pooling(Options):
    """A recipe for client vectors, frozen under its name by the first snapshot."""

    method: Literal["mean", "time-weighted", "vlad"] = Field(
        default="mean", description="How page vectors are combined."
    )
    window: Duration = Field(default="365d", description="How far back a snapshot looks.")
    centres: int | None = Field(
        default=None, ge=1, le=1000, description="K, the number of centres of vlad: 10 by default."
    )
    max_dwell: Duration | None = Field(
        default=None, description="Longest gap that time-weighted counts: 5m by default."
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """With the method's own defaults filled in."""
        recipe = cls().updated(given)
        own: dict[str, Any] = {"vlad": {"centres": 10}, "time-weighted": {"max_dwell": "5m"}}
        defaults = own.get(recipe.method, {})
        for name in {"centres", "max_dwell"} - defaults.keys():
            if getattr(recipe, name):
                raise InputError(f"{flag(name)} is no option of --method {recipe.method}.")
        return recipe.updated(defaults).updated(given)
