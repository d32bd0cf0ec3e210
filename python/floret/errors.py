"""Whose problem a failure is, which decides what a caller does next."""


class FloretError(Exception):
    """Any failure. Its message names the cause and, where there is one, the remedy."""


class MistakeError(FloretError, ValueError):
    """The arguments or files are wrong, so another try cannot help."""


class BusyError(FloretError):
    """A bound was reached. The same call may succeed later."""


class GoneError(FloretError, ConnectionError):
    """The swarm, some blocks or an expert cannot be reached."""
