"""A pass over a workbook's XML before calamine loads it.

Calamine allocates whatever a sheet spans, which can end the process, and it gives error cells and formulas that were
never calculated as empty text. Neither can be seen once it has run.
"""

import zipfile
from functools import cache
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import limits
from evalreceipts.receipts.tables.rows import shown

_TOO_LARGE = f"unpacks to more than {limits.MAX_WHOLE_FILE_BYTES // limits.MIB} MiB. Save the table as CSV"


class WorkbookSurvey:
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive = archive
        self._path = path
        self._members = {member.filename.lower().replace("\\", "/"): member for member in archive.infolist()}
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WHOLE_FILE_BYTES:
            raise BadInput(f"{path} {_TOO_LARGE}")
        # Other libraries add methods to `zipfile`, each with errors of its own. A workbook uses only these two.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
            raise zipfile.BadZipFile("a part has an unknown compression")
        # The sizes above are only claims. A member that is really longer fails its checksum here.
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        self._parts = self._find_worksheets()
        self.sheet_names = list(self._parts)
        self._string_lengths = self._measure_shared_strings()

    def check_sheet(self, name: str) -> dict[int, str]:
        """Refuse a sheet that is too large to load. Otherwise describe its first unusable cells, by row."""
        scan = _SheetScan(self._string_lengths)
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = scan.start, scan.text
        with self._archive.open(self._members[self._parts[name]]) as part:
            parser.ParseFile(part)
        scan.finish_cell()
        where = f"{self._path}, sheet {shown(name)},"
        if scan.shared_characters > limits.MAX_WHOLE_FILE_BYTES:
            raise BadInput(f"{where} {_TOO_LARGE}")
        area = scan.last_row * scan.last_column
        is_sparse = area > scan.filled * limits.SPARSE_SHEET_RATIO
        limit = limits.MAX_SPARSE_SHEET_CELLS if is_sparse else limits.MAX_SHEET_CELLS
        if area > limit:
            raise BadInput(
                f"{where} reaches to {_column_letters(scan.last_column)}{scan.last_row} and so spans more than "
                f"{limit:,} cells. Delete stray cells far from the table, choose another --sheet, or save it as CSV"
            )
        return scan.faults

    def _find_worksheets(self) -> dict[str, str]:
        parts = {}
        for link in self._small_xml("xl/_rels/workbook.xml.rels"):
            if link.get("Type", "").endswith("/worksheet"):
                parts[link.get("Id")] = "xl/" + link.attrib["Target"].lower().lstrip("/").removeprefix("xl/")
        return {
            sheet.attrib["name"]: parts[value]
            for sheet in self._small_xml("xl/workbook.xml").iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id") and value in parts
        }

    def _small_xml(self, name: str) -> ElementTree.Element:
        if self._members[name].file_size > limits.MAX_SMALL_FILE_BYTES:
            raise zipfile.BadZipFile(f"{name} is too large")
        return ElementTree.fromstring(self._archive.read(self._members[name]))

    def _measure_shared_strings(self) -> list[int]:
        """Each use of a shared string is a copy, so a small file can stand for a huge sheet."""
        lengths = [0]

        def start(tag: str, attributes: dict[str, str]) -> None:
            if tag.rpartition(":")[2] == "si":
                lengths.append(0)

        def text(data: str) -> None:
            lengths[-1] += len(data)

        if member := self._members.get("xl/sharedstrings.xml"):
            parser = expat.ParserCreate()
            parser.StartElementHandler, parser.CharacterDataHandler = start, text
            with self._archive.open(member) as part:
                parser.ParseFile(part)
        return lengths[1:]


class _SheetScan:
    """Handlers for expat. A cell is judged when the next one starts, which saves a call for every closing tag."""

    def __init__(self, string_lengths: list[int]) -> None:
        self._string_lengths = string_lengths
        self.faults: dict[int, str] = {}
        self.last_row = self.last_column = self.filled = self.shared_characters = 0
        self._row = self._column = 0
        self._tag = self._type = self._value = ""
        self._has_formula = self._has_inline_text = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._tag = tag = tag.rpartition(":")[2] if ":" in tag else tag
        if tag == "c":
            self.finish_cell()
            self._type = attributes.get("t", "")
            if reference := attributes.get("r"):
                letters = reference.rstrip("0123456789")
                self._row, self._column = int(reference[len(letters) :]), _column_number(letters)
            else:
                self._column += 1
        elif tag == "row":
            self.finish_cell()
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif tag == "is" or (tag == "v" and self._type == "str"):
            self._has_inline_text = True
        elif tag == "f" and self._column:
            self._has_formula = True
        elif tag == "extLst":
            # Extensions follow the cells and have formulas of their own.
            self.finish_cell()
            self._column = 0

    def text(self, data: str) -> None:
        if self._tag == "v":
            self._value += data.strip()

    def finish_cell(self) -> None:
        if self._value or self._has_inline_text:
            self.filled += 1
            if self._row > self.last_row:
                self.last_row = self._row
            if self._column > self.last_column:
                self.last_column = self._column
            if self._type == "s":
                self.shared_characters += self._string_lengths[int(self._value)]
            elif self._type == "e":
                self._note(f"holds the error {shown(self._value)}. Mend its formula or clear it")
        elif self._has_formula:
            self._note("holds a formula that was never calculated. Open the workbook in a spreadsheet and save it")
        self._value, self._has_formula, self._has_inline_text = "", False, False

    def _note(self, fault: str) -> None:
        # This many rows are sure to include one below the header, and one is enough.
        if len(self.faults) <= limits.MAX_HEADER_LINE:
            self.faults.setdefault(self._row, f"cell {_column_letters(self._column)}{self._row} {fault}")


@cache
def _column_number(letters: str) -> int:
    if not (letters.isascii() and letters.isalpha() and len(letters) <= 3):
        raise ValueError("malformed cell reference")
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _column_letters(number: int) -> str:
    return _column_letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
