"""The error that a command reports in one line."""


class UsageError(Exception):
    """Something is wrong with what the user typed or named. The exit status is 2."""
