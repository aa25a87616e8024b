import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocli.errors import InputError
from gnocli.values import find_category, has_unit, parse_complex, parse_number


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,5", 2.5),
        (" 0,500 ", 0.5),
        ("1.500", 1.5),
        ("1.4460", 1.446),
        ("1.250,5", 1250.5),
        ("1,250.5", 1250.5),
        ("1,000,000", 1e6),
        ("1\N{NO-BREAK SPACE}250,5", 1250.5),
        ("1_000", 1000),
        ("\N{MINUS SIGN}1,5D3", -1500),
        ("-inf", -math.inf),
        *[(word, None) for word in ["", "steel", "300K", "1_0", "1,2,3", "0x10", "true", "1+2i", "٣", "ınf"]],
    ],
)
def test_parse_number(text, expected):
    assert parse_number(text) == expected


def test_ambiguous_comma_is_rejected():
    with pytest.raises(InputError, match='"1,500" may mean 1.5 or 1500'):
        parse_number("1,500")


@given(st.floats(allow_nan=False))
def test_numbers_round_trip_with_either_decimal_mark(number):
    assert parse_number(repr(number)) == number
    assert parse_number(f"{number:.17e}".replace(".", ",")) == number


@given(st.complex_numbers(allow_nan=False, allow_infinity=False))
def test_complex_numbers_round_trip(number):
    assert parse_complex(repr(number)) == number
    assert parse_complex(f"{number.real:.17E}{number.imag:+.17E}i") == number


@pytest.mark.parametrize(
    "text",
    [
        "300K",
        "20°C",
        "-5 °C",
        "5kN",
        "1e5Pa",
        "12mm",
        "2,5 m/s",
        "5%",
        "7850kg/m3",
        "9.8 m/s^2",
        "3 W/m²K",
        "4 N m",
        "300[K]",
        "2µm",
        "5 1/s",
        "8 W/m2K",
    ],
)
def test_units_are_recognised(text):
    assert has_unit(text)


@pytest.mark.parametrize("text", ["1e5", "6061-T6", "42CrMo4", "S355", "17-4PH", "steel", "1.4460"])
def test_designations_have_no_unit(text):
    assert not has_unit(text)


def test_find_category_prefers_spelling_to_value():
    categories = ("007", "1.1", "1.10", "1.4460", "Béton")
    labels = ["7", "1.10", "1.1", "1.1000", "1.446", "1,4460", "BE\N{COMBINING ACUTE ACCENT}TON", "8"]
    assert [find_category(label, categories) for label in labels] == [0, 2, 1, None, 3, 3, 4, None]
