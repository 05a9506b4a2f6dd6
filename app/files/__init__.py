"""People's folders, and the files that go to a job and come back from it."""
