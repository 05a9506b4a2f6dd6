"""What every feature stands on: settings, the database, wake-ups, the outbox, blobs and errors."""
