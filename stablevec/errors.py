"""The errors that are meant for users. Each message names its cause and, if any, its remedy."""


class StablevecError(Exception):
    """Base of the errors that the command line shows without a traceback."""


class InputError(StablevecError, ValueError):
    """The events, options or names cannot be used. The store is unchanged."""


class StoreError(StablevecError):
    """The store is damaged or in a newer format."""
