"""Processes that work in the background: Celery tasks, the embedded runner and the node agent."""
