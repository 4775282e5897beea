"""The table of pooling methods."""

from stablevec.pooling.mean import Mean
from stablevec.pooling.method import Method
from stablevec.pooling.time_weighted import TimeWeighted
from stablevec.pooling.vlad import Vlad

METHODS: dict[str, type[Method]] = {"mean": Mean, "time-weighted": TimeWeighted, "vlad": Vlad}
