"""The commands that measure a space against events: drift and evaluate."""

import sys
from typing import Annotated, Literal, Unpack

import typer

import stablevec
from stablevec.cli import output
from stablevec.cli.arguments import (
    Files,
    Format,
    OptionalFiles,
    Output,
    SpaceName,
    StorePath,
    in_flags,
    with_options,
)
from stablevec.keywords import DownstreamOptions, DriftOptions, MirrorOptions

evaluate = typer.Typer(help="Score mirrors, thresholds, clients or words.", no_args_is_help=True)


@with_options
def drift(
    space: SpaceName,
    files: Files,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[DriftOptions],
) -> None:
    """Find pages that now behave differently, and say what to do."""
    found = stablevec.Store(store).space(space).drift(files, **options)
    if form is Format.json:
        window = found.window.model_dump(mode="json")
        score = found.mirror and found.mirror.model_dump()
        extra = {"window": window, "changed": found.changed.to_pylist(), "mirror": score}
        output.print_records([vars(found) | extra], form)
        return
    print(in_flags(found), file=sys.stdout if form is Format.table else sys.stderr)
    if len(found.changed) or form is Format.csv:
        output.print_table(found.changed, form)


@evaluate.command()
@with_options
def mirror(
    space: SpaceName,
    files: OptionalFiles = None,
    mirrors: Annotated[
        list[str] | None, typer.Option("--mirror", help="Score only this mirror; may be repeated.")
    ] = None,
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[MirrorOptions],
) -> None:
    """Compare the mirrors on held-out anchors."""
    opened = stablevec.Store(store).space(space)
    output.print_table(
        opened.evaluate_mirror(files or None, mirrors=mirrors or (), **options), form
    )
    if form is Format.table:
        print()
        matcher(space, store, form)


@evaluate.command()
def matcher(space: SpaceName, store: StorePath = "store", form: Output = Format.table) -> None:
    """Count false and missed matches for each pair of thresholds."""
    rows = stablevec.Store(store).space(space).evaluate_matcher()
    output.print_table(rows.drop_columns("recommended") if form is Format.table else rows, form)
    if form is Format.table:
        (best,) = rows.filter(rows["recommended"]).to_pylist()
        flags = "--max-distance {max_distance} --min-similarity {min_similarity}"
        print("Recommended:", flags.format(**best))


@evaluate.command()
@with_options
def downstream(
    space: SpaceName,
    files: Files,
    labels: Annotated[str, typer.Option(metavar="FILE", help="Client ids and their labels.")],
    as_of: Annotated[str, typer.Option(metavar="TIME", help="Pool the events before this time.")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:KIND]", help="Predict only this column; may be repeated."),
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            help="profile, mean, time-weighted, vlad-K, rfm, svd+rfm or random; may be repeated.",
        ),
    ] = None,
    frozen_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Fit then; score on stale, refreshed and retrained."),
    ] = None,
    frozen_labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="The labels at --frozen-at, if they differ.")
    ] = None,
    estimator: Annotated[Literal["linear", "boosting"], typer.Option()] = "linear",
    store: StorePath = "store",
    form: Output = Format.table,
    **options: Unpack[DownstreamOptions],
) -> None:
    """Cross-validate models of your labels on client vectors alone."""
    opened = stablevec.Store(store).space(space)
    scores = opened.evaluate_downstream(
        files,
        labels,
        as_of=as_of,
        frozen_at=frozen_at,
        frozen_labels=frozen_labels,
        label=label or (),
        methods=methods or (),
        estimator=estimator,
        **options,
    )
    output.print_table(scores, form)


@evaluate.command()
def relatedness(
    spaces: Annotated[list[str], typer.Argument(metavar="SPACES", help="The spaces to compare.")],
    pairs: Annotated[str, typer.Option(metavar="FILE", help="CSV or TSV: word1, word2, score.")],
    related: Annotated[
        float | None,
        typer.Option(help="Least score of a related pair; by default 80% of the scale."),
    ] = None,
    clusters: Annotated[int, typer.Option(help="K, for K-Means.")] = 10,
    encoding: Annotated[str, typer.Option(help="Encoding of the file.")] = "utf-8",
    store: StorePath = "store",
    form: Output = Format.table,
) -> None:
    """Compare cosines with people's scores of word pairs."""
    scores = stablevec.Store(store).evaluate_relatedness(
        spaces, pairs, related=related, clusters=clusters, encoding=encoding
    )
    output.print_table(scores, form)
