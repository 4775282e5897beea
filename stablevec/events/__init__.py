"""Events in their three forms: Arrow batches, coded batches, and shards sorted by client."""
