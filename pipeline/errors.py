"""The errors that a user can fix. The command line prints each as one line, with no traceback."""

MAX_FILE_BYTES = 256 * 2**20
OUT_OF_MEMORY = "the process that was storing it died, or ran out of memory. Split it, or allow more memory."


class LedgerError(Exception):
    """Something could not be used. The message says where, what, and what to do."""


class UsageError(LedgerError):
    """An argument or a setting is wrong."""


# Ends the error that lists a table's open questions, which is the only error of several lines.
REFUSAL_LENGTH = 20_000  # room for all of a table's open questions
TO_KEEP_ANSWERS = (
    "In Python the answers are columns= and settings=. To keep them in a file, run kledger inspect."
)


class InputError(LedgerError):
    """A whole file cannot be read. `reason` is the code that the `rejects` table gives it."""

    def __init__(self, message: str, reason: str = "unreadable") -> None:
        super().__init__(message)
        self.reason = reason


def too_large(what: str = "the file") -> InputError:
    return InputError(f"{what} is over the limit of {MAX_FILE_BYTES // 2**20} MiB. Split it.", "too_large")


class SourceError(LedgerError):
    """An upstream repository could not be fetched."""


class StoreError(LedgerError):
    """The store cannot be opened, read or written."""


class RawFileError(StoreError):
    """A blob or a receipt is missing or damaged. `key` is its path within the store."""

    def __init__(self, location: str, key: str, missing: bool | None = None) -> None:
        super().__init__(location, key, missing)  # so that it can come back from a worker process
        self.key = key

    def __str__(self) -> str:
        location, key, missing = self.args
        fault = {True: "missing", False: "damaged", None: "missing or damaged"}[missing]
        original = "Ingest its original file again, or restore" if "/blobs/" in key else "Restore"
        return f"{location}/{key} is {fault}. {original} it from a backup."
