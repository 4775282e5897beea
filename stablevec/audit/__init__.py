"""Looking into a store: SQL views, and checks of its guarantees."""
