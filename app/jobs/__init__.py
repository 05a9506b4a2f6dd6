"""Submissions, jobs and their attempts."""
