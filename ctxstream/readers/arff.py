"""The reader for Weka's ARFF format: attribute declarations, then delimited data."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from ctxstream.readers.batches import MAX_LINE_LENGTH, ReadReport, Rows
from ctxstream.readers.csv_header import CsvLayout
from ctxstream.readers.csv_reader import read_csv_rows
from ctxstream.settings import Settings

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*(.*)""", re.IGNORECASE)
_DATA = re.compile(r"^[ \t]*@data.*\n", re.IGNORECASE | re.MULTILINE)
# A comment or an instance weight ends the row. Between two commas, a value is empty.
_TOKEN = r"""[%%{].*|'(?:\\.|[^\\'])*+'|"(?:\\.|[^\\"])*+"|[^,\s][^,\t%%{%s]*+|(?<![^,])(?= *+,)"""
_COMMA_SEPARATED_TOKEN, _SPACE_SEPARATED_TOKEN = re.compile(_TOKEN % ""), re.compile(_TOKEN % " ")
_ESCAPE = re.compile(r"\\(.)")


def read_arff(blocks: Iterator[str], settings: Settings, report: ReadReport) -> Iterator[Rows]:
    """Yield the rows of a dense ARFF file. Instance weights are ignored. Raises `UsageError`."""
    declarations, data = "", []
    for block in blocks:
        before, *data = _DATA.split(block, maxsplit=1)
        declarations += before
        if data:
            break
        if len(declarations) > MAX_LINE_LENGTH:
            raise report.build_error(f"the first {MAX_LINE_LENGTH:,} characters have no @data line")
    if not data and declarations.strip():
        raise report.build_error("the ARFF header is not followed by a @data line and rows")
    header, nominal = [], []
    for line in map(str.strip, declarations.split("\n")):
        if match := _ATTRIBUTE.match(line):
            header.append(match[1] or match[2] or match[3])
            if match[4].lower().startswith(("{", "string")):
                nominal.append(header[-1])
    if not header:
        raise report.build_error("the ARFF header declares no attribute")
    update = {"decimal": "point", "category_fields": [*settings.category_fields, *nominal]}
    has_label = "label_field" in settings.model_fields_set or "label" in map(str.lower, header)
    if not has_label and settings.task != "unsupervised":
        update["label_field"] = header[-1]  # as Weka assumes
    layout = CsvLayout(header, ",", declarations.count("\n") + 1, len(header))
    csv_blocks = _convert_blocks(chain(data, blocks), layout, report)
    return read_csv_rows(layout, csv_blocks, settings.model_copy(update=update), report)


def _convert_blocks(blocks: Iterable[str], layout: CsvLayout, report: ReadReport) -> Iterator[str]:
    """Convert ARFF data to CSV, line for line."""
    line_number = layout.skipped_line_count + 1
    for text in blocks:
        if "," not in text or any(char in text for char in "%{'\"\t"):
            lines = text.split("\n")
            for offset, line in enumerate(lines):
                if "{" in line and line.lstrip().startswith("{"):
                    problem = "sparse ARFF is not supported; save the file dense"
                    raise report.build_error(problem, line_number + offset)
            text = "\n".join(_convert_line(line, len(layout.header)) for line in lines)
        line_number += text.count("\n")
        yield text


def _convert_line(line: str, width: int) -> str:
    for pattern in (_COMMA_SEPARATED_TOKEN, _SPACE_SEPARATED_TOKEN):
        tokens = [token for token in pattern.findall(line) if not token.startswith(("%", "{"))]
        if len(tokens) >= width:
            break
    return ",".join(_convert_quotes(token) if token[:1] in "'\"" else token for token in tokens)


def _convert_quotes(token: str) -> str:
    if len(token) < 2 or token[0] != token[-1]:
        return token
    return '"' + _ESCAPE.sub(r"\1", token[1:-1]).replace('"', '""') + '"'
