"""Numbers as a table spells them: with a decimal point or comma, and perhaps with their thousands grouped."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from itertools import repeat

import msgspec
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import EvidenceError, shown
from streamdbn.ingest.parsing import as_floats

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N")
_AS_NAN = dict.fromkeys(MISSING, "nan")
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and the one that groups thousands
_UNSURE = {"point": b",", "comma": b".", None: b".,"}
_AS_ARRAY = bytes.maketrans(b",\n", b".,")
_decode_numbers = msgspec.json.Decoder(list[float | None]).decode
_AS_ASCII = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")  # float() reads full-width digits, but not these
_SPACES = " '\u00a0\u202f"


def _grouped(marks: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+"


def _cell(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^ *[-+]?(?:{pattern}) *$", re.MULTILINE)


_EITHER = _cell(r"[1-9]\d{0,2}[.,]\d{3}")
_ONLY = {
    style: _cell(
        rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}} *$)(?:\d*|{_grouped(group + _SPACES)})[{mark}]\d+(?:[eE][-+]?\d+)?"
    )
    for style, (mark, group) in _MARKS.items()
}
_GROUPED = {style: _cell(rf"{_grouped(group + _SPACES)}(?:[{mark}]\d*)?") for style, (mark, group) in _MARKS.items()}


class Numbers:
    """The decimal mark is `style`, or else is settled by the first rows that have one, and held to by the rest."""

    def __init__(self, file: str, style: str | None, expects_points: bool = False) -> None:
        self._file = file
        self._style = style
        self.expects_points = expects_points
        self._proofs: dict[str, str] = {}  # the cell that settled it, unless no other can put it in doubt

    def settle(self, columns: Iterable[Sequence[str]]) -> None:
        if self._style and not self._proofs:
            return
        text = "\n".join(map("\n".join, columns))
        if not any(mark in text for mark in _UNSURE[self._style].decode()):
            return
        proofs = {style: found[0] for style, pattern in _ONLY.items() if (found := pattern.search(text))} | self._proofs
        unclear = [found[0] for found in _EITHER.finditer(text)] if len(proofs) != 1 else []
        if self.expects_points and not self._style and ("point" in proofs or any("." in cell for cell in unclear)):
            self._style = "point"
        elif len(proofs) == 1:
            (self._style,) = proofs
            self._proofs = proofs
        elif proofs or unclear:
            doubt = (
                f"has both {shown(proofs['point'])} and {shown(proofs['comma'])}"
                if proofs
                else f"has the number {shown(unclear[0])}, whose mark may begin a fraction or separate thousands"
            )
            raise EvidenceError(f"{self._file} {doubt}. Set `file.decimal` to `point` or `comma`.")

    def floats_in_lines(self, lines: bytes) -> Floats | None:
        """None unless each line is null or a number as JSON spells it, but for a decimal mark that is settled."""
        if any(mark in lines for mark in _UNSURE[self._style]):
            return None
        with contextlib.suppress(msgspec.DecodeError):
            # A lone blank would pass as an empty array.
            return as_floats(found) if (found := _decode_numbers(b"[%b]" % lines.translate(_AS_ARRAY))) else None
        return None

    def floats(self, cells: Sequence[str]) -> Floats | None:
        """None if any cell needs `plain`."""
        texts: Iterable[str] = map(_AS_NAN.get, cells, cells)
        if self._style == "comma":
            if "." in "".join(cells):
                return None
            texts = map(str.replace, texts, repeat(","), repeat("."))
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, texts), float, len(cells))
        return None

    def plain(self, cell: str) -> str:
        """The number as Python spells it. Any other text stays as it is."""
        style = self._style or "point"
        text = cell.translate(_AS_ASCII)
        mark, group = _MARKS[style]
        if _GROUPED[style].match(text):
            text = re.sub(f"[{group}{_SPACES}]", "", text)
        with contextlib.suppress(ValueError):
            float(text := text.replace(mark, "."))
            return text
        return cell
