"""The exceptions that tell a user's mistake from a failed run, and both from a bug."""


class HsiscaleError(Exception):
    """A run failed for a reason that the message explains. Commands exit with 1."""


class InputError(HsiscaleError, ValueError):
    """Bad input. The message names the file, the cause and the cure. Commands exit with 2."""
