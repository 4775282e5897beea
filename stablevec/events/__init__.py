"""Files and tables to events, and events to sessions."""
