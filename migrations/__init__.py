"""One numbered step per store format. A new store is made by running them all."""
