"""The options that a run records, each with its default, its checks and its description."""

import codecs
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
)
from pydantic.fields import FieldInfo

from stablevec import clock, limits
from stablevec.errors import InputError
from stablevec.presets import SOURCES, STOP_WORDS

ALL_DATES = "36500d"
# A page name that may hold a secret: it has an @, a query string, or a parameter after # or ;.
SENSITIVE_NAME = r"(?i)@|\?\S|[#;&]\S*=|%(25)*(40|3f|3d)"


Exporter = Literal["ga4", "snowplow", "segment"]
Overlap = Literal["once", "keep"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Engine = Literal["local", "spark"]
Trainer = Literal["skipgram", "stems", "lsa", "lsa-autoencoder", "glove", "cbow", "lstm"]
Preset = Literal["default", "paper"]
Mirror = Literal["ridge", "svd", "dense", "resnet", "attention", "gru"]
LINEAR_MIRRORS = ("ridge", "svd")
Loss = Literal["mse", "cosine"]
Match = Literal["mean", "best"]
MethodName = Literal["profile", "mean", "time-weighted", "vlad"]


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


def _listed(names: str | Iterable[str]) -> str:
    return ",".join(map(str.strip, names.split(",") if isinstance(names, str) else names))


Duration = Annotated[str, BeforeValidator(clock.canonical)]


class Record(BaseModel):
    """An immutable model that is built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Options(Record):
    @classmethod
    def options(cls) -> dict[str, FieldInfo]:
        """The fields that users set, which are those with a description."""
        return {name: field for name, field in cls.model_fields.items() if field.description}

    def updated(self, given: Mapping[str, Any]) -> Self:
        """A copy with those of the `given` options that are this group's and are not None."""
        fields = self.options()
        mine = {key: value for key, value in given.items() if key in fields and value is not None}
        try:
            return self.model_validate(self.model_dump() | mine)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"`{fault['loc'][0]}`: {reason}.") from None

    def __str__(self) -> str:
        return ", ".join(f"`{name}={value!r}`" for name, value in self if value)


def _pattern(pattern: str) -> str:
    import pyarrow.compute as pc

    pc.match_substring_regex([""], pattern)  # its error is a ValueError
    return pattern


class Cleaning(Options):
    """How text becomes words. A text space keeps it for good."""

    keep_case: bool = Field(default=False, description="Keep capitals in text.")
    stop_words: str = Field(
        default=STOP_WORDS,
        description='File of words to drop from text: English function words by default; "" for '
        "none.",
    )
    mask: Annotated[str, AfterValidator(_pattern)] = Field(
        default="[Xx]{2,}", description='Pattern of the words that mask secrets; "" for none.'
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """`stop_words` is given as a file or a list, and recorded as the words themselves."""
        words = given.get("stop_words")
        if words and isinstance(words, str | Path):
            if not Path(words).is_file():
                raise InputError(f"`stop_words` takes a file of words, and there is no {words}.")
            words = re.split(r"[\s,]+", Path(words).read_text("utf-8-sig", "replace"))
        return cls().updated({**given, "stop_words": None if words is None else " ".join(words)})


class Reading(Options):
    """How rows become events and sessions. A space remembers what it was trained with.

    A column that is None is looked for under its usual names, and one that is "" is not read.
    """

    source: Exporter | None = Field(
        default=None, description="The tool that exported the events: sets the columns and `where`."
    )
    client_column: str | None = Field(
        default="client_id", description="Column with the client's id, or the document's."
    )
    page_column: str = Field(default="page", description="Column with the page's name.")
    time_column: str | None = Field(
        default="timestamp", description="Column with the event's time, or the document's date."
    )
    text_column: str | None = Field(default=None, description="Column with the document's text.")
    session_column: str | None = Field(
        default=None,
        description='Column with the session id: session_id if there is one; "" for none.',
    )
    dwell_column: str | None = Field(
        default=None,
        description='Column with seconds on the page: dwell_seconds if there is one; "" for none.',
    )
    amount_column: str | None = Field(
        default=None,
        description='Column with an amount, for profiles: amount if there is one; "" for none.',
    )
    order_column: str = Field(
        default="", description="Column of whole numbers that orders events with equal times."
    )
    event_id_column: str = Field(
        default="", description="Column with the event's id, by which a repeat counts once."
    )
    overlap: Overlap | None = Field(
        default=None,
        description="Whether events without an id that several files have count once.",
    )
    columns: Annotated[str, BeforeValidator(_listed)] = Field(
        default="", description="Names of the columns of CSV files that have no header: a,b,c."
    )
    where: str = Field(default="", description="SQL condition that a row must meet.")
    session_gap: Duration = Field(
        default="30m", description="Idle time that ends a session without an id."
    )
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        default="UTC", description="Zone of times that name none, in events and in options."
    )
    date_order: DateOrder | None = Field(
        default=None, description="How to read dates such as 03/04/24."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] = Field(
        default="utf-8", description="Encoding of CSV and JSON files."
    )
    only_dates: bool | None = None  # whether all times were midnights, once a run has found out
    exact_spaces: bool = True  # whether CSV values keep stray spaces, as in store formats 1 and 2
    cleaning: Cleaning | None = None  # only a text space has one

    def updated(self, given: Mapping[str, Any]) -> Self:
        """A new `source` stands for its columns. Its condition holds beside the one given."""
        given = {name: value for name, value in given.items() if value is not None}
        preset = (
            SOURCES.get(given.get("source", ""), {}) if given.get("source") != self.source else {}
        )
        own = SOURCES.get(given.get("source") or self.source or "", {}).get("where")
        if own and "where" in given:
            given["where"] = f"{own} and ({given['where']})" if given["where"] else own
        return super().updated(preset | given)

    @classmethod
    def of(cls, given: Mapping[str, Any], text: bool) -> Self:
        """In a text space, the id and the date are looked for but not needed."""
        start: dict[str, Any] = {}
        if text or any(given.get(name) for name in ("text_column", *Cleaning.options())):
            start = {"client_column": None, "time_column": None, "cleaning": Cleaning.of(given)}
        return cls(exact_spaces=False, **start).updated(given)

    def instant(self, when: object) -> datetime | None:
        """A time that users gave, if they gave one, taken in `timezone`."""
        return None if when is None else clock.instant(str(when), self.timezone)


def _memory(size: int) -> int:
    if size < 10**6:
        raise ValueError("give a unit, as in 4GB")
    return size


class Resources(Options):
    """Where a run computes. It is not recorded, since no result depends on it."""

    engine: Engine | None = Field(
        default=None, description="Where events are read: here, unless they are a Spark DataFrame."
    )
    memory_limit: Annotated[ByteSize, AfterValidator(_memory)] | None = Field(
        default=None,
        description="Such as 4GB. By default half the machine's; on Spark, 2GB for each task.",
    )
    threads: int | None = Field(default=None, ge=1, le=1024, description="By default one a core.")
    spark_master: str | None = Field(
        default=None, description="Spark's master URL, if no session is open yet."
    )


class Training(Options):
    """How a space is trained. Each refresh trains its fresh model the same way."""

    trainer: Trainer = Field(default="skipgram", description="Training method; stems for text.")
    dim: int = Field(
        default=40, ge=2, le=limits.DIM, description="Length of a vector; 300 for text."
    )
    context: int = Field(
        default=5,
        ge=1,
        le=100,
        description="Pages on each side that count as neighbours; 10 for text, 3 with stems.",
    )
    seed: int = Field(default=0, ge=0, lt=2**63, description="Seed of all random choices.")

    @classmethod
    def of(cls, given: Mapping[str, Any], text: bool) -> Self:
        chosen = (cls(trainer="stems", dim=300, context=10) if text else cls()).updated(given)
        return chosen.updated({"context": 3 if chosen.trainer == "stems" else None}).updated(given)


class Admission(Options):
    """What a page needs to enter a space. A space remembers what it was trained with."""

    min_count: int = Field(
        default=10, ge=1, description="Events that a page needs to be trained; 5 for text."
    )
    min_clients: int = Field(
        default=3, ge=1, description="Distinct clients that a page needs before its name is stored."
    )
    min_clients_sensitive: int = Field(
        default=30, ge=1, description="The same for a name with a query string or an @."
    )

    @classmethod
    def of(cls, given: Mapping[str, Any], text: bool) -> Self:
        return (cls(min_count=5) if text else cls()).updated(given)


class Placing(Options):
    """How a refresh places new pages."""

    preset: Preset = Field(
        default="default", description="paper: the paper's matcher rule, and its GRU mirror."
    )
    mirror: Mirror = Field(
        default="ridge", description="Map from the fresh model to the frozen space."
    )
    loss: Loss = Field(default="mse", description="Loss of a neural mirror.")
    dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout of a neural mirror.")
    max_error: float = Field(
        default=0.75, gt=0, le=1e6, description="The gate: the mirror's largest relative error."
    )
    max_unplaced: float = Field(
        default=0.25,
        gt=0,
        le=1,
        description="The gate: by how much the share of recent events without a vector may rise.",
    )
    min_certainty: float = Field(
        default=0.99,
        ge=0.5,
        le=1,
        description="An inferred rename needs a certainty above this; 1 looks for none.",
    )
    match: Match = Field(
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
        paper = given.get("preset") == "paper"
        placing = (cls(mirror="gru", min_certainty=1) if paper else cls()).updated(given)
        for name in ("loss", "dropout") if placing.mirror in LINEAR_MIRRORS else ():
            if getattr(placing, name) != getattr(cls(), name):
                raise InputError(f"`{name}` has no effect on the {placing.mirror} mirror.")
        return placing


class Pooling(Options):
    """A recipe for client vectors, frozen under its name by the first snapshot."""

    method: MethodName = Field(
        default="profile", description="How events become a client's vector."
    )
    window: Duration = Field(
        default="365d", description="How far back a snapshot looks; for profile, the longest pause."
    )
    half_life: Duration | None = Field(
        default=None, description="Age at which an event counts half in a profile: 730d by default."
    )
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
        own: dict[str, Any] = {
            "profile": {"half_life": "730d"},
            "vlad": {"centres": 10},
            "time-weighted": {"max_dwell": "5m"},
        }
        defaults = own.get(recipe.method, {})
        for name in {"half_life", "centres", "max_dwell"} - defaults.keys():
            if getattr(recipe, name):
                raise InputError(f"`{name}` is no option of `method={recipe.method!r}`.")
        return recipe.updated(defaults).updated(given)


GROUPS = (Cleaning, Reading, Resources, Training, Admission, Placing, Pooling)
