"""What `source` and `stop_words` stand for. A space records the values, not these names."""

_GA4_PARAMETER = "[p.value.{1} for p in event_params if p.key = '{0}'][1]"
_GA4_URL = _GA4_PARAMETER.format("page_location", "string_value")
_GA4_SCREEN = _GA4_PARAMETER.format("firebase_screen", "string_value")
_GA4_CLASS = _GA4_PARAMETER.format("firebase_screen_class", "string_value")
# A query string would make each visit a page of its own, and may hold a secret. So may a fragment,
# unless it is a route such as #/cards.
_GA4_PAGE = rf"regexp_replace({_GA4_URL}, '\?[^#]*|#([^/!].*|[^?]*=.*)?$', '', 'g')"
# The events of one upload have the same time. These three order them, as 40, 12 and 10 bits.
_GA4_ORDER = (
    "(coalesce(batch_page_id::int8, 0) % 1099511627776 << 22) "
    "+ (coalesce(batch_ordering_id::int8, 0) % 4096 << 10) "
    "+ coalesce(batch_event_index::int8, 0) % 1024"
)

SOURCES = {
    "ga4": {
        "client_column": "user_pseudo_id",
        "page_column": f"coalesce({_GA4_PAGE}, {_GA4_SCREEN}, {_GA4_CLASS})",
        "time_column": "event_timestamp",
        "session_column": _GA4_PARAMETER.format("ga_session_id", "int_value"),
        "order_column": _GA4_ORDER,
        "where": "event_name in ('page_view', 'screen_view')",
    },
    "snowplow": {
        "client_column": "domain_userid",
        "page_column": "page_urlpath",
        "time_column": "derived_tstamp",
        "session_column": "domain_sessionid",
        "event_id_column": "event_id",
        "where": "event = 'page_view'",
    },
    "segment": {
        "client_column": "coalesce(user_id::text, anonymous_id::text)",
        "page_column": "path",
        "time_column": "timestamp",
        "session_column": "",
        "event_id_column": "id",
        "where": "",
    },
}
# Function words only: common lists also drop bill, interest, amount, call and system.
STOP_WORDS = (
    "a an the this that these those each both any all some such few more most other own same "
    "i me my myself we us our ours ourselves you your yours yourself yourselves he him his "
    "himself she her hers herself it its itself they them their theirs themselves who whom which "
    "what am is are was were be been being do does did doing have has had having can will should "
    "and but or nor if because as so than then while when where why how no not only too very "
    "just now here there again once about above after against at before below between by down "
    "during for from in into of off on out over through to under until up with "
    "nt im ive ve ll b c d e f g h j k l m n o p q r s t u v w x y z"
)
