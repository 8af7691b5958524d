"""User-correctable errors. Each has a message that is safe to display and a stable machine-readable code."""


class GbmError(Exception):
    """Base class of the errors that pages, routes and the command line display as a plain message.

    `code` identifies the cause and stays the same when the message is reworded.
    """

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class InvalidInputError(GbmError):
    """A value, sheet or request is invalid."""

    code = "invalid_input"


class InvalidFileError(GbmError):
    """A file is corrupt, too large or of an unsupported type."""

    code = "invalid_file"


class UncalibratedError(GbmError):
    """A micrograph's scale is missing, conflicting or unconfirmed."""

    code = "uncalibrated"


class NotMeasurableError(GbmError):
    """A mask contains too little reliable membrane to give a thickness."""

    code = "not_measurable"


class PermissionDeniedError(GbmError):
    """The user's roles do not permit the action."""

    code = "permission_denied"


class ConflictError(GbmError):
    """The study's current state rules out the change, such as an edit to a closed round."""

    code = "conflict"
