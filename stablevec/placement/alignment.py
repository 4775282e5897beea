"""A retrained model, mapped into the coordinates of an older space."""

from dataclasses import replace

import numpy as np

from stablevec.errors import InputError
from stablevec.placement.linear import Ridge, relative_error
from stablevec.placement.mirror import MIN_ANCHORS
from stablevec.placement.task import Task
from stablevec.training.model import Model


def align(task: Task) -> tuple[Model, float]:
    """The task's model under the linear map that best takes its anchors to their frozen vectors.

    Also gives the anchors' relative error, by their events, when each is left out of the fit.
    """
    if len(task.anchors) < MIN_ANCHORS:
        raise InputError(
            f"These events share {len(task.anchors)} pages with the space in `align_to`, and a map "
            f"needs {MIN_ANCHORS}. If pages were renamed, refresh that space first."
        )
    fresh, dim = np.hstack(task.model.vectors), task.embeddings.shape[1]
    linear = Ridge.fit(fresh[task.anchors], np.hstack([task.embeddings, task.contexts]))
    embeddings, contexts = map(np.ascontiguousarray, np.hsplit(linear(fresh), [dim]))
    weights = task.model.census.events[task.anchors]
    error = relative_error(
        linear.misses[:, :dim], task.embeddings - task.embeddings.mean(0), weights
    )
    return replace(task.model, mapped=(embeddings, contexts)), error
