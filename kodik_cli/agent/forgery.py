"""Noticing where a model begins to write in kodik's name, or to make up a tool's result."""

_MARKS = ("[kodik]", "<tool_response>", "<tool_result>", "<function_results>")


class ForgeryWatch:
    """Follows a reply's text as it streams. In a code fence, such a line is only an example."""

    def __init__(self) -> None:
        self.is_found = False
        self._lines: list[str] = []
        self._line = ""
        self._is_fenced = False

    @property
    def text(self) -> str:
        """Return what was written, up to the forgery."""
        return "".join([*self._lines, "" if self.is_found else self._line])

    def feed(self, piece: str) -> str:
        """Return the part of the piece that comes before any forgery."""
        passed = ""
        for part in piece.splitlines(keepends=True):
            self._line += part
            if self.is_found or (not self._is_fenced and self._line.startswith(_MARKS)):
                self.is_found = True
                break
            passed += part
            if part.endswith("\n"):
                self._is_fenced ^= self._line.lstrip().startswith(("```", "~~~"))
                self._lines.append(self._line)
                self._line = ""
        return passed
