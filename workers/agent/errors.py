"""The one kind of error that ends the agent."""


class FatalError(Exception):
    """The agent cannot go on. The message is one line that tells an admin what to do."""
