"""One profile as .xls, .xlsb and .ods: native dates, numbers, and a title above the header."""

import struct
import zipfile
from datetime import datetime
from pathlib import Path

import pytest

from tests.io.files import ProfileFile
from tests.io.tabular.test_reader import TABLE, TIMES, VALUES

ROWS = [["Süd"], *TABLE]


def write_ods(path):
    def format_cell(value):
        if isinstance(value, str):
            return f'office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, datetime):
            return f'office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'office:value-type="float" office:value="{value}"/>'

    rows = ("".join(f"<table:table-cell {format_cell(value)}" for value in row) for row in ROWS)
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def write_xlsb(path):
    def pack_record(record_type, data=b""):
        prefix = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
        return bytes([*prefix, len(data)]) + data

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    sheet = pack_record(129) + pack_record(148, struct.pack("<4I", 0, len(ROWS) - 1, 0, 2))
    sheet += pack_record(145)
    for row_index, row in enumerate(ROWS):
        sheet += pack_record(0, struct.pack("<I13x", row_index))
        for index, value in enumerate(row):
            cell = struct.pack("<II", index, is_date := isinstance(value, datetime))
            if isinstance(value, str):
                sheet += pack_record(6, cell + pack_text(value))
            else:
                days = (
                    (value - datetime(1899, 12, 30)).total_seconds() / 86_400 if is_date else value
                )
                sheet += pack_record(5, cell + struct.pack("<d", days))
    entry = pack_record(156, struct.pack("<II", 0, 1) + pack_text("rId1") + pack_text("Data"))
    # Cell format 1 has the built-in number format 22, a date and time.
    formats = b"".join(pack_record(47, struct.pack("<HH12x", 0, code)) for code in (0, 22))
    relationship = '<Relationships><Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": relationship.format(f"{schema}/officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": relationship.format(
            f"{schema}/worksheet", "worksheets/sheet1.bin"
        ),
        "xl/workbook.bin": pack_record(131) + entry + pack_record(144) + pack_record(132),
        "xl/styles.bin": pack_record(617, struct.pack("<I", 2)) + formats,
        "xl/worksheets/sheet1.bin": sheet + pack_record(146) + pack_record(130),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)


def write_xls(path):
    path.write_bytes(Path(__file__).with_name("profile.xls").read_bytes())


@pytest.mark.parametrize("write_workbook", [write_ods, write_xlsb, write_xls])
def test_workbook_format_reads_like_clean_file(tmp_path, write_workbook):
    profiles = ProfileFile(tmp_path)
    profiles.path = tmp_path / f"day.{write_workbook.__name__.removeprefix('write_')}"
    write_workbook(profiles.path)
    assert profiles.read_values() == VALUES
    assert profiles.read_series()["gen:1"].time_ns.tolist() == TIMES
