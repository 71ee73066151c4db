"""The one exception that users need to catch."""


class PointsmithError(Exception):
    """Bad input. The message is one line that says what is wrong and what to do."""
