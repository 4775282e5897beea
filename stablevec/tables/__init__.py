"""Any file, folder or table as Arrow batches. Nothing here knows what an event is."""
