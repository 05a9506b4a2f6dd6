"""The one error that every format raises."""


class FormatError(ValueError):
    """Text that cannot be read. The message says what is wrong and how to write it instead."""

    def __init__(self, message: str, *, line: int | None = None) -> None:
        super().__init__(message if line is None else f"Line {line}: {message}")
        self.line = line
