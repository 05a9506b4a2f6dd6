"""The embedded deployment: the API, a Celery worker and two agents as supervised children."""
