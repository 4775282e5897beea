"""Page vectors to client vectors."""
