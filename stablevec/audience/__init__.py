"""What client vectors say about clients: who is alike, which groups there are, and why."""
