"""The table of pooling methods."""

from datetime import datetime

from stablevec import clock
from stablevec.clock import Interval
from stablevec.events.shards import Shard
from stablevec.pooling.carried import Carried
from stablevec.pooling.clients import Clients, Windowed
from stablevec.pooling.mean import Mean
from stablevec.pooling.method import Method
from stablevec.pooling.profile import Profile
from stablevec.pooling.time_weighted import TimeWeighted
from stablevec.pooling.vlad import Vlad

METHODS: dict[str, type[Method]] = {
    "profile": Profile,
    "mean": Mean,
    "time-weighted": TimeWeighted,
    "vlad": Vlad,
}


def clients_at(as_of: datetime, events: Shard, method: Method) -> Clients:
    """The clients that a snapshot as of this time would have, from these `events` alone."""
    if isinstance(method, Profile):
        return Carried(events, method, Interval(clock.EPOCH, as_of))
    return Windowed(events, method, Interval(as_of - clock.span(method.recipe.window), as_of))
