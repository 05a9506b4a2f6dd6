"""What every feature stands on: settings, the database, wake-ups, the outbox, blobs and errors."""

from app.platform import collector

collector.relax()  # here, so that it comes before the large imports of every server process
