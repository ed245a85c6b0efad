"""The error that commands show as a message, without a traceback."""


class UsageError(Exception):
    """Something the user can fix. The message says what."""
