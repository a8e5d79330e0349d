"""A Jupyter notebook whose cells can change while the rest of its text stays as it is."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from kodik_cli.codec import load_json
from kodik_cli.errors import ToolError
from kodik_cli.workspace.diff import split_lines

Cell = dict[str, Any]
EMPTY_NOTEBOOK = '{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_TOKEN = re.compile(r"[^\s,:]")


def joined(text: object) -> str:
    """Return a notebook's text, which it stores as a string or as a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text or "")


class Notebook:
    """Edits a notebook. Each change returns its new text, and indexes count from 0."""

    def __init__(self, text: str) -> None:
        try:
            document = load_json(text)
        except ValueError as error:
            raise ToolError(f"The notebook is not valid JSON: {error}.") from None
        cells = document.get("cells") if isinstance(document, dict) else None
        if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
            raise ToolError("It is not a notebook of format 4: it has no list of cells.")
        self.cells: list[Cell] = cells
        self.text = text
        self._has_ids = document.get("nbformat_minor") not in (None, 0, 1, 2, 3, 4)
        # The white space before the first key tells the file's newline and its step of indentation.
        layout = re.match(r"\s*\{[ \t]*(\r?\n)([ \t]*)", text)
        self._newline, self._step = layout.groups() if layout else ("", "")

    def insert(self, index: int, kind: str, source: str) -> str:
        cell: Cell = {"cell_type": kind, "metadata": {}, "source": split_lines(source)}
        if self._has_ids:
            cell["id"] = os.urandom(4).hex()
        written = self._written(dict(sorted(_as_kind(cell, kind).items())))
        opening, spans = self._spans()
        margin = self._newline + self._step * 2
        if not spans:
            closing = self.text.index("]", opening)
            return self._spliced(opening, closing, margin + written + self._newline + self._step)
        if index == len(spans):
            return self._spliced(spans[-1][1], spans[-1][1], "," + margin + written)
        return self._spliced(spans[index][0], spans[index][0], written + "," + margin)

    def edit(self, index: int, kind: str | None, source: str | None) -> str:
        old = self.cells[index]
        kind = kind or old.get("cell_type", "code")
        source = joined(old.get("source")) if source is None else source
        if (kind, source) == (old.get("cell_type"), joined(old.get("source"))):
            return self.text
        stored = source if isinstance(old.get("source"), str) else split_lines(source)
        cell = _as_kind(old | {"source": stored}, kind)
        if list(old) == sorted(old):
            cell = dict(sorted(cell.items()))
        return self._spliced(*self._spans()[1][index], self._written(cell))

    def delete(self, index: int) -> str:
        opening, spans = self._spans()
        if len(spans) == 1:
            return self._spliced(opening, self.text.index("]", spans[0][1]), "")
        if index == 0:
            return self._spliced(spans[0][0], spans[1][0], "")
        return self._spliced(spans[index - 1][1], spans[index][1], "")

    def _spliced(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]

    def _written(self, cell: Cell) -> str:
        escapes = self.text.isascii() and bool(re.search(r"\\u(?!00[0-7])[0-9a-f]{4}", self.text))
        if not self._newline:
            separators = (", ", ": ") if '"cells": ' in self.text else (",", ":")
            return json.dumps(cell, ensure_ascii=escapes, separators=separators)
        written = json.dumps(cell, ensure_ascii=escapes, indent=self._step)
        return written.replace("\n", self._newline + self._step * 2)

    def _spans(self) -> tuple[int, list[tuple[int, int]]]:
        """Return the offset just inside the list of cells, and where each cell begins and ends."""
        tokens = list(self._members(self.text.index("{") + 1))
        pairs = zip(tokens[::2], tokens[1::2], strict=True)
        values = {json.loads(self.text[slice(*key)]): value for key, value in pairs}
        opening = values["cells"][0] + 1
        return opening, list(self._members(opening))

    def _members(self, position: int) -> Iterator[tuple[int, int]]:
        """Yield the span of each key and value from here to the bracket that closes them."""
        decoder = json.JSONDecoder()
        while (token := _TOKEN.search(self.text, position)) and token[0] not in "]}":
            position = decoder.raw_decode(self.text, token.start())[1]
            yield token.start(), position


def _as_kind(cell: Cell, kind: str) -> Cell:
    """Return the cell as one of this kind. Outputs go with the source that gave them."""
    if kind == "code":
        cell, barred = cell | {"execution_count": None, "outputs": []}, ["attachments"]
    else:
        barred = ["execution_count", "outputs"]
    return {key: value for key, value in cell.items() if key not in barred} | {"cell_type": kind}
