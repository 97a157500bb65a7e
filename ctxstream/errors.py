"""The failures that a user can act on. Their text is shown as it is, without a traceback."""


class CtxstreamError(Exception):
    """A failure with a known cause. Commands exit with status 1."""


class UsageError(CtxstreamError, ValueError):
    """A wrong argument, setting or file. Commands exit with status 2."""
