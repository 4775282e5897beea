project: stablevec
provider: local
entity_key_serialization_version: 3

registry:
  path: data/registry.db
  # Without this, Feast refuses reads during a materialization and after a killed one.
  serve_features_while_materializing: true

online_store:
  type: sqlite
  path: data/online.db

offline_store:
  type: stablevec.feast.offline.StablevecOfflineStore

batch_engine:
  type: stablevec.feast.engine.StablevecEngine
