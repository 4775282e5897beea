"""What a new page takes from the old pages that it may have been, if none of them is sure."""

import numpy as np
import pyarrow as pa

from stablevec.compute.arrays import positions
from stablevec.compute.neighbours import nearest
from stablevec.placement.decisions import Decision, Frozen
from stablevec.placement.lineage import Lineage
from stablevec.placement.successors import Successor
from stablevec.placement.task import LANDMARKS

LIKELY = 0.5  # the chance of a predecessor from which a page needs no mirrored vector
DORMANT_PULL = 0.7  # if all new pages are renamed ones
DORMANT_PAGES, TEMPERATURE = 32, 0.05


def draw_to_predecessors(
    decisions: list[Decision], lineage: Lineage, frozen: Frozen, visited: pa.StringArray
) -> None:
    """Move the new pages' vectors. `visited` are the pages of the fresh model."""
    doubtful = [(lineage.doubtful[d.page], d) for d in decisions if d.page in lineage.doubtful]
    if not doubtful:
        return
    succeeding = sum(found.chances.sum() * (each.events or 0) for found, each in doubtful)
    events = sum(each.events or 0 for each in decisions)
    share = (lineage.renamed_events + succeeding) / (lineage.renamed_events + events)
    _draw_to_dormant([each for each in decisions if each.origin], frozen, visited, share)
    for successor, decision in doubtful:
        _draw_toward(successor, decision, frozen)


def _draw_to_dormant(
    mirrored: list[Decision], frozen: Frozen, visited: pa.StringArray, renamed_share: float
) -> None:
    """Where many pages are renamed, a new one may be a seasonal page that the window lacks.

    Only its mirrored vector can tell which, so that moves toward the nearest such pages.
    """
    first = len(frozen.contexts)  # the pages of version 1
    dormant = frozen.embeddings[:first][positions(frozen.pages[:first], visited) < 0][:LANDMARKS]
    if not mirrored or len(dormant) < DORMANT_PAGES:
        return
    vectors, centre = np.array([each.embedding for each in mirrored]), frozen.centre.astype("f")
    near, cosines = nearest(vectors - centre, dormant - centre, DORMANT_PAGES)
    weights = np.exp(cosines / TEMPERATURE)
    for decision, vector, rows, weight in zip(mirrored, vectors, near, weights, strict=True):
        step = np.average(dormant[rows], 0, weight) - vector
        decision.embedding = (vector + DORMANT_PULL * renamed_share * step).astype(np.float32)


def _draw_toward(successor: Successor, decision: Decision, frozen: Frozen) -> None:
    """Average the pages that this one may have been, by their chances, with its mirrored vector.

    One that could not be mirrored is placed only if it likely has a predecessor.
    """
    vectors, errors = (each[successor.predecessors] for each in (frozen.embeddings, frozen.errors))
    if decision.embedding is not None and decision.mse is not None:
        # A predecessor's vector may be an estimate itself, and a worse one than the mirror's.
        worse = errors**2 / (errors**2 + decision.mse**2 + 1e-30)
        vectors = vectors + worse[:, None] * (decision.embedding - vectors)
        errors = errors + worse * (decision.mse - errors)
        vectors, errors = np.vstack([vectors, decision.embedding]), np.append(errors, decision.mse)
    elif successor.chances.sum() > LIKELY:
        vectors = np.vstack([vectors, frozen.centre])
        errors = np.append(errors, frozen.spread)
    else:
        return
    chances = np.append(successor.chances, 1 - successor.chances.sum())
    embedding = chances @ vectors
    mse = chances @ (np.square(vectors - embedding).mean(1) + errors)
    square = np.square(embedding).mean()
    confidence = np.sqrt(square / (square + mse + 1e-30))
    decision.place("mirrored", embedding.astype(np.float32), float(confidence), float(mse))
