"""The one kind of error that is shown to the user as it is."""


class InputError(Exception):
    """A file or a setting is wrong. The message names the cause and a remedy."""
