"""Looking into a store: lookups, SQL views, the audit, the report and plots."""
