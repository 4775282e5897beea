"""A working Feast repo, and the template of `stablevec init`."""
