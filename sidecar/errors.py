"""The one error that is shown to the user instead of a traceback."""


class UserError(Exception):
    """Something the user can fix. Its text is one line that names the cause."""
