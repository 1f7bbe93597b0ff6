"""Errors that a person can act on, sorted by remedy. Each is one line: the cause, then what to do."""


class JobledgerError(Exception):
    """Something failed that will not heal by itself."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}")
        self.cause = cause


class SettingsError(JobledgerError):
    """The call or the settings are wrong."""

    exit_status = 2


class InputError(JobledgerError):
    """One input file cannot be read. Others may still be."""


class UnavailableError(JobledgerError):
    """A server or store cannot take the work now. A service waits and tries again; a one-off command stops."""
