from collections.abc import Callable
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.data.table import ParameterTable, read_table
from gnocli.errors import InputError

TableParser = Callable[..., ParameterTable]


@pytest.fixture
def parse_table(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "cases.csv")

    return write_and_read


def get_row(table: ParameterTable, name="a", names=("u",), path=None):
    return table.get_case_values(name, Path(path or f"runs/{name}.vtu"), names)


@pytest.mark.parametrize(
    "text",
    [
        "case,u,material\na,1250.5,Béton\nb,2,steel\n",
        "\ufeffcase;u;material\r\na;1250,5;Béton\r\nb;2;steel\r\n",
        "case\tu\tmaterial\na\t1.250,5\tBéton\nb\t2\tsteel",
        ' Case , U ,MATERIAL\n\n a.vtu , "1,250.5", Béton \n,,\nb,2,steel\n',
        "Study 4, March;;\n;;\ncase;u;material\na;1 250,5;Béton\nb;2;steel\n",
        "sep=;\ncase;u;material;\n-;[m/s];-;\na;1,2505E+03;Béton;\nb;2;steel;\n",
        ",case,u,material,notes\n0,a,1.2505D3,Béton,\n1,b,2,steel,rerun\n",
    ],
)
def test_csv_dialects_parse_to_the_same_values(parse_table: TableParser, text):
    assert get_row(parse_table(text), names=["u", "material"]) == {"u": 1250.5, "material": "Béton"}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.booleans())
def test_numbers_round_trip_exactly(tmp_path_factory, numbers, has_decimal_comma):
    text = "case,u\nz,0.5\n" + "".join(f"r{index},{number!r}\n" for index, number in enumerate(numbers))
    path = tmp_path_factory.mktemp("table") / "cases.csv"
    path.write_text(text.replace(",", ";").replace(".", ",") if has_decimal_comma else text)
    assert [cells["u"] for _, cells in read_table(path).parse_rows(["u"])[1:]] == numbers


def test_workbook_is_read_and_ambiguous_or_truncated_ones_are_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("runs")
    for cells in (["Title"], [], [None, "Case", "u"], [None, 7, 1.234], [None, "b", "2,5"]):
        sheet.append(cells)
    book.save(tmp_path / "cases.XLSX")
    table = read_table(tmp_path / "cases.XLSX")
    assert table.columns == ["u"]
    assert table.has_column(" U")
    assert not table.has_column("case")
    assert [get_row(table, "007"), get_row(table, "b")] == [{"u": 1.234}, {"u": 2.5}]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(InputError, match="each hold a table"):
        read_table(tmp_path / "two.xlsx")
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "two.xlsx").read_bytes()[:500])
    with pytest.raises(InputError, match="cut short"):
        read_table(tmp_path / "cut.xlsx")


@pytest.mark.parametrize(
    ("key", "name", "path"),
    [
        ("mach_0.8", "mach_0.8", "runs/mach_0.8.vtu"),
        ("A.VTU", "a", "runs/a.vtu"),
        ("a.msh", "a", "runs/a.vtu"),
        (".\\runs\\a.vtu", "a", "runs/a.vtu"),
        ("C:\\work\\a.vtu", "a", "runs/a.vtu"),
        ("run_1", "run_1", "runs/run_1/flow.vtu"),
        ("run_1", "flow", "runs/run_1/flow.vtu"),
        ("run_1/flow.vtu", "run_1", "runs/run_1/flow.vtu"),
        ("train/run_1", "run_1", "train/run_1/flow.vtu"),
        ("run_12", "xyz_500", "runs/run_12/VTK/xyz_500.vtm"),
        ("runs/Run_12", "xyz", "runs/run_12/EnSight/xyz.case"),
    ],
)
def test_row_name_variants_match_the_case(parse_table: TableParser, key, name, path):
    assert get_row(
        parse_table(f"case,u\nmach_0,1\n{key},2\ntest/a,3\nrun_2/flow.vtu,4\n"), name, path=path
    ) == {"u": 2}


def test_run_directory_is_a_fallback_only_above_an_export_directory(parse_table: TableParser):
    table = parse_table("case,u\nrun_12,1\nxyz_500,2\n")
    assert table.find_row("xyz_500", Path("run_12/VTK/xyz_500.vtm")) == 1
    assert table.find_row("a", Path("run_12/variants/a.vtu")) is None


def test_row_of_another_case_does_not_match(parse_table: TableParser):
    table = parse_table("case,u\ntest/a.vtu,1\nrun_2/flow.vtu,2\nmach_0.8,3\n")
    for name, path in (("a", "train/a.vtu"), ("run_1", "run_1/flow.vtu"), ("mach_0", "mach_0.vtu")):
        with pytest.raises(InputError, match=f'no row for the case "{name}"'):
            get_row(table, name, path=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case,u\na,1\nb,2\na.vtu,3\n", 'lines 2 and 4 both name the case "a"'),
        ("case,u\na,\nb,2\n", 'line 2: "u" of the case "a" is empty'),
        ("case,u\na,NaN\nb,2\n", "is nan"),
        ("case,u\na,1e999\n", "is inf"),
        ("case,u\nb,1\na,n/a\nc,3\n", 'line 3: "n/a" in the column "u"'),
        ("case,u\na,300K\nb,310K\n", "without units.*data.categories"),
        ("case,u\na,20°C\nb,30°C\nc,40°C\nd,room\n", "without units"),
        ("case,u\na,1e5Pa\nb,2e5Pa\n", "without units"),
        ("case,u\na,1+2i\nb,3-1i\n", "complex"),
        ("case,u\na,#DIV/0!\nb,steel\nc,iron\n", "formula's error"),
        ("case,u\nb,007\na,7\nc,x\nd,y\ne,z\n", "two categories"),
        ("case,u\na,1 m/s\nb,2 m/s\n", "without units"),
        ("case,u\nb,Steel\na,steel\n", "two categories"),
        ("case;u\na;1.500\nb;2\n", "may mean 1.5 or 1500"),
        ('case,u\na,"1,500"\n', "may mean 1.5 or 1500"),
        ("case,u\na,1,5\n", "line 2: has 3 cells under a header of 2"),
        ("case,u,u\na,1,2\n", '2 columns named "u"'),
        ("case,uu\na,1\n", 'did you mean "uu"'),
        ("v,u\n2,1\n", 'no column "case"'),
        ("case,u\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_invalid_table_error_names_the_file_and_cause(parse_table: TableParser, text, message):
    with pytest.raises(InputError, match=f"cases.csv.*{message}"):
        get_row(parse_table(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("word", ["T [°C]", "Ra [µm]", "Länge", "Béton", "Größe", "Öl", "kg/m³", "pressão"])
def test_short_western_tables_decode(parse_table: TableParser, encoding, word):
    assert parse_table(f"case;{word}\r\na;1\r\n", encoding).columns == [word]
    assert get_row(parse_table(f"case,u\r\na,{word}\r\nb,steel\r\n", encoding)) == {"u": word}
    assert parse_table(f"case\tu\r\n{word}\t1\r\n", encoding).row_names == [word]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1250", "Prędkość"), ("cp1254", "Sıcaklık"), ("cp936", "速度"), ("cp949", "속도")],
)
def test_locale_code_page_is_preferred(parse_table: TableParser, monkeypatch, encoding, word):
    monkeypatch.setattr("locale.getencoding", lambda: encoding)
    for file_encoding in (encoding, "utf-8"):
        assert parse_table(f"case;{word}\na;1\n", file_encoding).columns == [word]


def test_cyrillic_is_detected(parse_table: TableParser):
    assert parse_table("case;Скорость\na;1\n", "cp1251").columns == ["Скорость"]


@pytest.mark.parametrize("text", ["sep=;\nu\n2,5\n3,5\n", "u\r2,5\r3,5\r"])
def test_a_single_column_keeps_its_decimal_commas(parse_table: TableParser, text):
    assert [cells["u"] for _, cells in parse_table(text).parse_rows(["u"])] == [2.5, 3.5]


@pytest.mark.parametrize("cell", ["n/a", "12 mm", '"1,500"', "nan", "", "#N/A"])
def test_invalid_cell_affects_only_its_row(parse_table: TableParser, cell):
    table = parse_table(f"case,u\na,2\nb,{cell}\nc,3\n")
    assert get_row(table) == {"u": 2}
    with pytest.raises(InputError, match="line 3"):
        get_row(table, "b")


def test_numbers_among_many_placeholders_stay_numbers(parse_table: TableParser):
    numbers = "".join(f"n{index},{index}.5\n" for index in range(9))
    failures = "".join(f"f{index},failed\n" for index in range(20))
    assert get_row(parse_table(f"case,u\n{numbers}{failures}"), "n1") == {"u": 1.5}
    assert get_row(parse_table("case,u\na,2\nb,-\nc,N/A\n")) == {"u": 2}


@pytest.mark.parametrize("labels", [["316L", "304L"], ["1.4460", "1.4301", "S355"], ["6061-T6", "7075"]])
def test_declared_categories_may_hold_any_label(parse_table: TableParser, labels):
    table = parse_table("\n".join(["u", *labels]))
    assert [cells["u"] for _, cells in table.parse_rows(["u"], ["u"])] == labels
    with pytest.raises(InputError, match="data.categories"):
        table.parse_rows(["u"])


def test_binary_and_oversized_files_are_rejected(parse_table: TableParser, monkeypatch):
    with pytest.raises(InputError, match="not a text file"):
        parse_table("case,u\0\0\0\1")
    monkeypatch.setattr("gnocli.data.table.MAX_BYTES", 5)
    with pytest.raises(InputError, match="past the limit"):
        parse_table("case,u\na,1\n")


def test_rows_are_numbered_without_a_case_column(parse_table: TableParser):
    assert parse_table("T;t\n1,5;2\n3;4\n").parse_rows(["T", "t"]) == [
        ("row_1", {"T": 1.5, "t": 2}),
        ("row_2", {"T": 3, "t": 4}),
    ]
    assert parse_table("u\n1\n2.5\n").parse_rows(["u"]) == [("row_1", {"u": 1}), ("row_2", {"u": 2.5})]
    with pytest.raises(InputError, match='both name "a"'):
        parse_table("case,u\na,1\na,2\n").parse_rows(["u"])


@pytest.mark.parametrize(
    "text",
    [
        "u,material\nm/s,\n1.5,Béton\n2,Béton\n",
        "u,material\n1.5,Béton\n2,Be\u0301ton\n",
        "u,material\n１．５,Béton\n2,Béton\n",
        "case,u,material\nUnits,kg/m^3,-\na,1.5,Béton\nb,2,Béton\nTotal,3.5,\n",
    ],
)
def test_unit_rows_total_rows_and_unicode_forms_do_not_change_the_designs(parse_table: TableParser, text):
    rows = parse_table(text).parse_rows(["u", "material"])
    assert [tuple(cells.values()) for _, cells in rows] == [(1.5, "Béton"), (2, "Béton")]


@pytest.mark.parametrize("cell", ["(980.5)", "n/a"])
def test_an_invalid_first_row_is_not_a_unit_row(parse_table: TableParser, cell):
    with pytest.raises(InputError, match="line 2"):
        parse_table(f"u\n{cell}\n2\n").parse_rows(["u"])
