"""The definition of a live view, which any Feast can load and one with stablevec can compute."""

from feast import FeatureView, Field, OnDemandFeatureView, RequestSource
from feast.types import Array, Float32, String

from stablevec.feast import compat
from stablevec.feast.requests import FIELD

# Not `embedding`: Feast would return the stored one too, under the same name.
FEATURE = "live_embedding"
STORED = ["embedding", "as_of", "first_event", "last_event"]
REQUESTS = RequestSource(
    name=f"stablevec_{FIELD}",
    schema=[Field(name=FIELD, dtype=String)],
    description="JSON text with a client's pages, times and amounts",
)
# Whoever opens the registry runs this text. So it imports stablevec only once it is called.
_SOURCE = """def live(inputs):
    from stablevec.feast.live import answer

    return answer(inputs, **{arguments!r})
"""


class LiveView(OnDemandFeatureView):
    def infer_features(self) -> None:
        """The schema is given. Feast would try it out on a made-up request without a client."""


def live_view(stored: FeatureView, **arguments: str) -> OnDemandFeatureView:
    """The live view of the profiles in `stored`. `arguments` are those of `live.answer`."""
    dim = stored.projection.get_feature("embedding").vector_length
    source = _SOURCE.format(arguments=arguments)
    return LiveView(
        name=f"{stored.name}_live",
        sources=[stored[STORED], REQUESTS],
        schema=[Field(name=FEATURE, dtype=Array(Float32), vector_length=dim)],
        mode="python",
        udf=compat.function_of(source),
        udf_string=source,
        description=f"{stored.name}, brought up to now with a request's events",
    )
