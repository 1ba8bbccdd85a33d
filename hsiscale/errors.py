"""The exceptions that tell a user's mistake from a failed run, and both from a bug."""


class HsiscaleError(Exception):
    """A run failed for a reason that the message explains. Commands exit with 1."""


class InputError(HsiscaleError, ValueError):
    """Bad input. The message names the file, the cause and the cure. Commands exit with 2."""


class StorageError(HsiscaleError):
    """A disk or bucket failed in a way that may pass. The work done so far is kept."""


class PlacementError(InputError):
    """The cluster cannot run this as it was asked to. The data is not at fault."""
