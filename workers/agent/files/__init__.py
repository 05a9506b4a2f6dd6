"""Moves users' files to and from the server. The agent itself never opens one."""
