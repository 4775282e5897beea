"""The words that the report uses, each with its meaning."""

TERMS = {
    "Event": "One visit of a client to a page.",
    "Vector": "The list of numbers that stands for a page or a client in a model.",
    "Space": "A set of page vectors. It grows by versions, and no stored vector ever moves.",
    "Refresh": "A run that gives new pages a vector. If it adds any, it makes a new version.",
    "Pooling": "A recipe that makes a client's vector from its events, such as a profile.",
    "Snapshot": "All the client vectors of one pooling, as of one time.",
    "Coverage": "The share of events whose page has a vector.",
    "Gap": "A time without events where some were expected. A run stops at a gap, unless it is "
    "told to accept it with --allow-partial.",
    "Segment": "A group of clients with similar vectors. Its centre is stored, so that it means "
    "the same in later snapshots.",
    "Renamed": "A page that had another name before. It keeps the old name's vector.",
    "Matched": "A new page that took its vector from older pages with similar names and visits.",
    "Mirrored": "A new page that got its vector from the pages that are visited around it.",
    "Pending": "A page that has no vector yet, most often because it has too few events.",
    "Cosine": "How alike two vectors are: 1 if they point the same way, and near 0 if unrelated.",
    "Relative error": "How far placed vectors lie from the true ones: 0 is exact, and 1 is no "
    "better than giving every page the average vector.",
    "Confidence": "An estimate of the cosine between a new page's vector and the one that "
    "training would have given it.",
}
