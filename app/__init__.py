"""Fairgate: the server, its services and the `fairgate` command."""
