"""The keyword options of each call, typed for editors and explained for `help()` and the CLI.

An option that a space records is a field in `options.py`, which has its default and description.
Any other is described here.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from os import PathLike
from typing import (
    TYPE_CHECKING,
    Annotated,
    NamedTuple,
    ParamSpec,
    TypedDict,
    TypeVar,
    get_args,
    get_origin,
)

from stablevec import options as declared
from stablevec.clock import When
from stablevec.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

File = str | PathLike[str]
VECTOR_FORMATS = "Parquet, CSV, JSON, word2vec, GloVe, or a Spark ML model's folder."
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ReadingOptions(TypedDict, total=False):
    source: declared.Exporter
    client_column: str
    page_column: str
    time_column: str
    text_column: str
    session_column: str
    dwell_column: str
    amount_column: str
    order_column: str
    event_id_column: str
    overlap: declared.Overlap
    columns: str | Iterable[str]
    where: str
    session_gap: str | timedelta
    timezone: str
    date_order: declared.DateOrder
    encoding: str


class LimitOptions(TypedDict, total=False):
    memory_limit: str | int
    threads: int


class ResourceOptions(LimitOptions, total=False):
    engine: declared.Engine
    spark_master: str


class AdmissionOptions(TypedDict, total=False):
    min_count: int
    min_clients: int
    min_clients_sensitive: int


class WindowOptions(ReadingOptions, total=False):
    since: Annotated[When | None, "Start of the window."]
    until: Annotated[When | None, "End of the window; by default just after the last event."]


class PartialOptions(TypedDict, total=False):
    allow_partial: Annotated[bool, "Accept gaps in the input, and record them."]


class NewSpaceOptions(AdmissionOptions, ReadingOptions, total=False):
    text: Annotated[bool, "Make a space of words: the input is documents."]
    keep_case: bool
    stop_words: File | Iterable[str]
    mask: str


class TrainOptions(WindowOptions, NewSpaceOptions, ResourceOptions, total=False):
    align_to: Annotated[
        str | None, "Start in this space's coordinates, with its options and poolings."
    ]
    max_error: Annotated[float, "With `align_to`, the largest relative error. Default: 0.75."]
    trainer: declared.Trainer
    dim: int
    context: int
    seed: int


class ImportOptions(NewSpaceOptions, total=False):
    model: Annotated[str, "A Hugging Face model, or its folder, in place of a file of vectors."]
    words: Annotated[File | Iterable[str], "The words for `model`, such as a file with one a line."]
    effective_at: Annotated[When | None, "When the version takes effect; by default now."]


class DriftOptions(WindowOptions, LimitOptions, total=False):
    pass


class MirrorOptions(DriftOptions, AdmissionOptions, total=False):
    vectors: Annotated[File | None, f"Mirror from this model. {VECTOR_FORMATS}"]
    loss: declared.Loss
    dropout: float


class RefreshOptions(MirrorOptions, PartialOptions, ResourceOptions, total=False):
    window: Annotated[
        str | timedelta, "Length of the window, such as 30d. Later refreshes keep it."
    ]
    renames: Annotated[
        "File | Mapping[str, str] | pa.Table | None",
        "Table of page names, with the columns old and new. A new name takes the old one's vector.",
    ]
    dry_run: Annotated[bool, "Show each decision, and write nothing."]
    readmit: Annotated[bool, "Let the pages that a revert withdrew return on the same events."]
    preset: declared.Preset
    mirror: declared.Mirror
    max_error: float
    max_unplaced: float
    min_certainty: float
    match: declared.Match
    max_distance: float
    min_similarity: float


class DownstreamOptions(ReadingOptions, PartialOptions, LimitOptions, total=False):
    window: str | timedelta
    half_life: str | timedelta


class PoolOptions(DownstreamOptions, ResourceOptions, total=False):
    as_of: Annotated[When | None, "Use the events before this time; with `every`, the last date."]
    start: Annotated[
        When | None,
        "First date of `every`; by default that of version 1, or of the first profiles.",
    ]
    name: Annotated[str | None, "Name of the pooling; by default its method."]
    allow_collapse: Annotated[bool, "Commit even if coverage or the number of clients collapses."]
    replace: Annotated[bool, "Replace an existing snapshot as of this time."]
    method: declared.MethodName
    centres: int
    max_dwell: str | timedelta


class PoolAtOptions(ReadingOptions, ResourceOptions, total=False):
    allow_partial: Annotated[bool, "Accept gaps in the input, as in a sample of the clients."]


class Keyword(NamedTuple):
    kind: object  # its type
    description: str


def keywords_of(function: Callable[..., object]) -> dict[str, Keyword]:
    """The keywords that a function takes as `**options: Unpack[...]`."""
    (typed,) = get_args(function.__annotations__["options"])
    fields = {name: field for group in declared.GROUPS for name, field in group.options().items()}
    remembered = {} if "text" in typed.__annotations__ else NewSpaceOptions.__annotations__
    found = {}
    for name, kind in typed.__annotations__.items():
        if get_origin(kind) is Annotated:
            found[name] = Keyword(*get_args(kind))
            continue
        default = "the space's" if name in remembered else fields[name].default
        shown = default not in (None, "", declared.STOP_WORDS) and kind is not bool
        found[name] = Keyword(kind, f"{fields[name].description}{f' Default: {default}.' * shown}")
    return found


def takes_options(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Explain each of a method's `**options` in its docstring, and refuse any other."""
    keywords = keywords_of(method)
    known = [*list(inspect.signature(method).parameters)[1:-1], *keywords]

    @functools.wraps(method)
    def checked(*args: Arguments.args, **given: Arguments.kwargs) -> Result:
        if unknown := sorted(given.keys() - known):
            raise InputError(f'There is no option "{unknown[0]}" here (found: {", ".join(known)}).')
        return method(*args, **given)

    lines = (f"    {name}: {each.description}" for name, each in keywords.items())
    listed = "\n".join(textwrap.fill(line, 92, subsequent_indent=" " * 8) for line in lines)
    checked.__doc__ = f"{inspect.getdoc(method)}\n\nOptions:\n{listed}"
    return checked
