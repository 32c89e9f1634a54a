import csv
import gzip
import io
import re
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox.core.errors import InputError
from rlsandbox.tables import cells
from rlsandbox.tables.spelling import to_number
from rlsandbox.tables.table import read_table

CLEAN = "age,weight,city,risk\n34,71.5,Köln,High\n51,1080.25,Paris,None\n29,,Zürich,None\n45,-6.5,Köln,High\n"
EXPECTED = pd.DataFrame(
    {
        "age": [34.0, 51.0, 29.0, 45.0],
        "weight": [71.5, 1080.25, np.nan, -6.5],
        "city": ["Köln", "Paris", "Zürich", "Köln"],
        "risk": ["High", "None", "None", "High"],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "trailing tabs": CLEAN.replace("\n", ",\n").replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1080", "1.080"),
    "thousands commas": CLEAN.replace("1080.25", '"1,080.25"'),
    "accountants' minus": CLEAN.replace("-6.5", "(6.5)"),
    "currency": CLEAN.replace("71.5", "$71.5").replace("1080", "$1080").replace("-6", "-$6"),
    "a unit": CLEAN.replace("71.5", "71.5kg").replace("0.25", "0.25 KG").replace("-6.5", "-6.5kgs"),
    "a unit and decimal commas": GERMAN.replace(",5", ",5 m²").replace("1080,25", "1.080,25 m²"),
    "a currency's code": CLEAN.replace("71.5", "USD 71.5").replace("1080.25", '"USD 1,080.25"').replace("-6", "USD -6"),
    "aligned by spaces": " age  weight city   risk\n  34    71.5 Köln   High\n  51 1080.25 Paris  None\n"
    "  29       ? Zürich None\n  45    -6.5\tKöln   High \n",
    "spaces and a tab in each line": re.sub(r"(?m),(\w+)$", r'\t"\1"', CLEAN.replace(",,", ",?,")).replace(",", "   "),
    "a workbook under another name": workbook(data=csv.reader(CLEAN.splitlines())),
    "markdown": "".join(
        f"| {line} |\n" for line in CLEAN.replace("risk", "risk\n:--,---,---,--:").replace(",", " | ").splitlines()
    ),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "title": "Patients, by weight\n\n" + CLEAN,
    "padded title": "Patients;;;\n;;;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n51", "\n\n,,,\n  \n51") + ",,,\n",
    "question mark": CLEAN.replace(",,", ",?,"),
    "a row of dashes": CLEAN.replace("\n34", "\n-,-,,\n34"),
    "dash": CLEAN.replace(",,", ",-,"),
    "quotes": CLEAN.replace("Paris", '"Paris"').replace("34", '"34"'),
    "spaces": CLEAN.replace(",", " , "),
    "space after a quote": CLEAN.replace("Paris", '"Paris" '),
    "trailing separator on data rows": CLEAN.replace("\n", ",\n").replace("risk,", "risk"),
    "trailing separator on all rows": CLEAN.replace("\n", ",\n"),
    "footnote": CLEAN + "\nSource: the clinic\n",
    "all in quotes": "".join(f'"{line}"\n' for line in CLEAN.replace(",", '","').splitlines()),
    "totals": CLEAN + "Total,1145.25,,\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_each_way_of_saving_gives_the_clean_table(read, way):
    pd.testing.assert_frame_equal(read(SAVED_AS[way]).frame.reset_index(drop=True), EXPECTED)


def test_a_workbook_and_a_dataframe_give_the_clean_table(read):
    rows = EXPECTED.astype(object).where(EXPECTED.notna(), None).to_numpy().tolist()
    content = workbook(cover=[["Read me"]], data=[["Patients"], [], list(EXPECTED), *rows], notes=[["by", "whom"]])
    table = read(content, "table.XLSX")
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), EXPECTED)
    assert "sheet 'data'; not read: 'cover', 'notes'" in table.source
    pd.testing.assert_frame_equal(read_table(EXPECTED).frame.reset_index(drop=True), EXPECTED)
    with pytest.raises(InputError, match="Did you mean 'notes'"):
        read(content, "table.xlsx", sheet="note")


def test_a_workbooks_own_numbers_ignore_the_decimal_option(read):
    content = workbook(data=[["a", "b"], [1.234, "1,5"], [5.678, "2,5"]])
    frame = read(content, "table.xlsx", decimal=",").frame
    assert frame.to_numpy().tolist() == [[1.234, 1.5], [5.678, 2.5]]


def test_the_account_gives_rows_kinds_missing_counts_and_what_was_skipped(read):
    assert read("Patients\n" + CLEAN).describe().splitlines() == [
        "Read 4 rows and 4 columns from table.csv (utf-8, separated by ',').",
        "Skipped line 1 above the table: 'Patients'.",
        "  age     number",
        "  weight  number, 1 missing",
        "  city    category, 3 distinct",
        "  risk    category, 2 distinct",
    ]


@pytest.mark.parametrize("text", [CLEAN.partition("\n")[2], "a,x\nb,y\na,y\nb,x\n"])
def test_without_a_header_no_row_is_lost(read, text):
    table = read(text)
    assert len(table) == 4
    assert list(table.columns)[:2] == ["column_1", "column_2"]


def test_a_header_of_years_is_asked_about(read):
    text = "2019,2020,2021\n5,3,8\n1,9,4\n"
    with pytest.raises(InputError, match="line 1 could be column names or data"):
        read(text)
    assert list(read(text, header=True).columns) == ["2019", "2020", "2021"]
    assert len(read(text, header=False)) == 3


def test_a_mark_before_three_digits_follows_the_other_columns_or_is_asked_about(read):
    assert read("a;b\n1,234;0,5\n2,345;1\n").frame["a"].tolist() == [1.234, 2.345]
    assert read("a;b\n1,234;0.5\n2,345;1\n").frame["a"].tolist() == [1234, 2345]
    assert read("a,b\n1.234,5\n2.345,1\n").frame["a"].tolist() == [1.234, 2.345]
    unclear = "a;b\n7;5\n2.345;1\n"
    assert "line 3, column 'a': '2.345' could hold a decimal mark" in read(unclear).columns["a"].fault
    assert read(unclear, decimal=",").frame["a"].tolist() == [7, 2345]


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [("about 7", "is not a number"), ('"7,5"', "has another decimal mark"), ("1e999", "is not finite")],
)
def test_a_bad_number_is_named_and_does_not_turn_the_column_into_categories(read, wrong, complaint):
    column = read(CLEAN.replace("-6.5", wrong)).columns["weight"]
    assert column.kind == "unreadable"
    assert column.fault.startswith("line 5, column 'weight'")
    assert complaint in column.fault


def test_a_quantity_that_is_mostly_unknown_is_not_taken_for_categories(read):
    text = "dose,x\n" + "".join(f"{n}.5,1\nunknown,2\nunknown,3\n" for n in range(12))
    assert "line 3, column 'dose': 'unknown' (and 23 more)" in read(text).columns["dose"].fault


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        (["$12,345", "$980", "($1,200)"], [12345, 980, -1200]),
        (["€12,345", "€980", "0"], [12345, 980, 0]),
        (["$3.459", "$3.5", "$4"], [3.459, 3.5, 4]),
        (["₹24,53,000", "₹980", "₹1,200"], [2453000, 980, 1200]),
        (["1 year", "2 years", "10 Years"], [1, 2, 10]),
        (["21.5°C", "-3°C", "0°C"], [21.5, -3, 0]),
        (["5 mg/dL", "7.5 mg/dL", "12 mg/dL"], [5, 7.5, 12]),
    ],
)
def test_amounts_with_one_unit_are_numbers(read, written, numbers):
    assert read("a,b\n" + "".join(f'"{text}",1\n' for text in written)).frame["a"].tolist() == numbers


@pytest.mark.parametrize("stray", ["350g", "0.35", "$3"])
def test_an_amount_in_another_unit_is_named(read, stray):
    column = read("a,b\n" + "".join(f"1.{n}kg,1\n" for n in range(20)) + f"{stray},1\n").columns["a"]
    assert f"line 22, column 'a': {stray!r} is not in the same unit" in column.fault


@pytest.mark.parametrize(
    "codes",
    [
        ["1st", "2nd", "3rd"],
        ["4th", "5th"],
        ["12pm", "1pm"],
        ["7.wav", "12.wav"],
        ["A1", "A2"],
        [f"{n}{'AB'[n % 2]}" for n in range(30)],
    ],
)
def test_codes_are_no_amounts(read, codes):
    assert read("a,b\n" + "".join(f"{code},1\n" for code in codes)).frame["a"].tolist() == codes


def test_letter_case_and_spacing_make_no_new_category_unless_they_are_all_that_differs(read):
    table = read("town,gene,n\nleeds,AA,1\nLeeds,Aa,2\nLEEDS,aa,3\nLeeds,aa,4\nSt Ives,AA,5\nSt  Ives,Aa,6\n")
    assert table.frame["town"].tolist() == ["Leeds"] * 4 + ["St Ives"] * 2
    assert table.columns["town"].describe() == (
        "category, 2 distinct, from 5 spellings (as a feature, 'leeds' is read as 'Leeds'; --keep stops that)"
    )
    assert table.frame["gene"].nunique() == 3


def test_columns_that_spaces_part_unevenly_are_named(read):
    table = read("".join(f"{n}.0   8   307.0\tford{' x' * (n % 3)}\n" for n in range(9)), header=False)
    assert "holds several numbers" in table.columns["column_1"].fault


@pytest.mark.parametrize("separator", ",\t")
def test_spaces_inside_values_are_no_separator(read, separator):
    assert list(read("home town,age\nNew York,1\nSt Ives,2\n".replace(",", separator)).columns) == ["home town", "age"]


def test_euros_that_may_be_thousands_and_watts_that_may_be_megawatts_are_asked_about(read):
    assert "could hold a decimal mark" in read("a,b\n€45.100,1\n€800,2\n").columns["a"].fault
    assert "same unit" in read("a,b\n" + "".join(f"{n}.5 {'mM'[n % 2]}W,1\n" for n in range(20))).columns["a"].fault


def test_one_column_of_texts_is_a_table(read):
    texts = ["it was late, and cold", "we left at once", "nobody came to see us; sad", "so it goes"]
    column = read(pd.DataFrame({"note": texts}).to_csv(index=False)).columns["note"]
    assert (column.kind, column.values.tolist()) == ("text", texts)


def test_a_first_row_that_names_a_file_is_no_header(read):
    assert len(read("a.png,cat\nb.png,dog\nc.png,eel\n")) == 3


def test_a_pair_of_numbers_in_each_row_is_one_value(read):
    assert read("place,y\n51.5 0.12,1\n48.8 2.35,0\n40.4 3.7,1\n").columns["place"].kind == "category"


def test_a_list_in_every_row_does_not_pass_for_the_separator(read):
    assert read("n,tags\n1,a;b\n2,c;d\n3,a;d\n").frame["tags"].tolist() == ["a;b", "c;d", "a;d"]


def test_levels_that_mix_numbers_and_words_are_categories(read):
    table = read("kids,x\n" + "None,1\n1,2\n2,3\n3+,4\n" * 2)
    assert set(table.frame["kids"]) == {"None", "1", "2", "3+"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a\n1\n2\n", "Set the separator"),
        ("a,b,c\n" + "1,2,3\n" * 30 + "1,2\n", "line 32 has 2 cells where line 1 has 3"),
        ("a,b\n" + "1,2\n" * 30 + "1,2,3\n", "line 32 has 3 cells"),
        ("a,b\n" + "1,x\n" * 30 + '1,"x\n2,y\n', "line 32.*quote"),
        ("a,b\n" + "1,x\n" * 30 + '1,"x\n2,y\n3,"z"\n', "line 32.*quote"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_files_that_cannot_be_opened_are_refused(read, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a readable xlsx"):
        read(CLEAN, "table.xlsx")
    with pytest.raises(InputError, match="Save the table as CSV or xlsx"):
        read(CLEAN, "table.xls")
    with pytest.raises(InputError, match="is a gzip archive"):
        read(gzip.compress(CLEAN.encode()))
    with pytest.raises(InputError, match="not text in latin-99"):
        read(CLEAN, encoding="latin-99")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["São Paulo", "Ñandú", "½°C", "€"])
def test_a_few_accents_survive_each_encoding(read, encoding, word):
    assert read(f"n;place\n1;{word}\n2;{word}\n".encode(encoding)).frame["place"].tolist() == [word, word]


def test_another_encoding_can_be_named(read):
    assert read("a,b\n1,Тверь\n".encode("cp1251"), encoding="windows-1251").frame["b"].item() == "Тверь"


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(cells.MAX_FILE_BYTES + 1_000_000)
    with pytest.raises(InputError, match=r"is 51\.0 MB, and the limit is 50 MB"):
        read_table(tmp_path / "large.csv")


def test_a_column_is_found_despite_case_and_spaces(read):
    table = read(CLEAN)
    assert table.find(" RISK ") == "risk"
    with pytest.raises(InputError, match="Did you mean 'weight'"):
        table.find("wieght")


def test_a_dataframes_own_types_are_respected():
    frame = pd.DataFrame(
        {
            "ward": pd.Categorical([1, 2, None]),
            "flag": pd.array([True, None, False], dtype="boolean"),
            "count": pd.array([1, None, 3], dtype="Int64"),
            "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
            7: ["1.5", "?", None],
        },
        index=[4, 4, 4],
    )
    table = read_table(frame)
    assert [column.kind for column in table.columns.values()] == [*("category", "category", "number", "date", "number")]
    assert table.frame.isna().sum().tolist() == [1, 1, 1, 1, 2]


def test_the_reader_imports_neither_scikit_learn_nor_torch():
    check = "import sys, rlsandbox.tables.table; sys.exit(bool({'sklearn', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_is_read_back_exactly_with_either_mark(number):
    assert to_number(repr(number), ".") == number
    assert to_number(repr(number).replace(".", ","), ",") == number


@given(
    words=st.lists(st.text(" ,;|\"'\néb", max_size=6).map("a{}z".format), min_size=3, max_size=12),
    separator=st.sampled_from(",;\t|"),
)
def test_quoted_text_survives_any_separator(tmp_path_factory, words, separator):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([("n", "text"), *enumerate(words)])
    assert read_table(path).frame["text"].tolist() == words


def test_a_no_break_space_makes_no_new_category(read):
    assert read("city,y\nNew York,1\nNew\u00a0York,0\nBonn,1\n").frame["city"].tolist() == ["New York"] * 2 + ["Bonn"]
