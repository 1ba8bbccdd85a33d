import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hsiscale.errors import InputError
from hsiscale.formats.tables import read_classes, read_wavelengths
from hsiscale.location import Location


def saved(folder, text):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Location.of(folder / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        'id,name,color\n10,"Maïs, late",#ff0000\n40,Wheat,',
        "\ufeffID;Name;Colour\r\n10;Maïs, late;FF0000\r\n;;\r\n40;Wheat;\r\n",
        "Crops, 2024\n\n\tColor\tClass name\tClass ID\n\tred\tMaïs, late\t10,0\n\t\t Wheat \t40.0",
        "sep=;\rid;name;notes;color\r40;Wheat\r10;Maïs, late;;255,0,0\r40;wheat",
        "10;Maïs, late;#f00\n40;Wheat",
    ],
)
def test_class_tables_as_they_are_saved(tmp_path, text):
    table = read_classes(saved(tmp_path, text))
    assert {each.id: each.name for each in table} == {10: "Maïs, late", 40: "Wheat"}
    assert table[10].color == "#ff0000"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,name\n1,Rye\n1,Oats", "line 3: id 1 is both"),
        ("id,name\n1.5,Rye", "'1.5' is not a whole"),
        ("id;name\n1.000;Rye", "'1.000' is not a whole"),
        ("id,name\n1,Rye, late", "more cells"),
        ('id,name\n1,"Rye\n2,Oats', "quote"),
        ("id,name,color\n1,Rye,300 0 0", "not a colour"),
        ("id,name\n1,Maïs".encode("cp1252"), "CSV UTF-8"),
        ("id,name\n", "no class"),
        ("Rye\nOats", "headings"),
    ],
)
def test_bad_class_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_classes(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "400.5\n700\n1002.25",
        "\ufeffWavelength (nm);\r\n\r\n400,5;\r\n700;\r\n;\r\n1.002,25;\r\n",
        '3 bands of 2024\n"400.5"\n"700.0"\n"1,002.25"',
        "Wellenlänge in µm\n0,4005\n0,7\n1,00225".encode("cp1252"),
        "band,Wavelength (nm),fwhm\n1,400.5,2\n2,700,2\n3,1002.25,2",
        "Wavelength, nm\n400,5\n700\n1002,25",
        "4.005e+02 nm\n7e2 nm\n1002.25nm",
    ],
)
def test_wavelength_lists_as_they_are_saved(tmp_path, text):
    assert read_wavelengths(saved(tmp_path, text)) == (400.5, 700, 1002.25)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "4OO\n500",
        "NaN\n500",
        "ca. 400.5\n500",
        "400\n#N/A\n500",
        "wl,fwhm\n400,5,2\n410,5,2",
        "400\nn/a\n500",
        "1,400\n2,410\n3,420",
        "998\n1,002",
        "400 5\n410 5",
    ],
)
def test_bad_wavelength_lists(tmp_path, text):
    with pytest.raises(InputError, match=r"t\.csv"):
        read_wavelengths(saved(tmp_path, text))


def test_the_real_wavelength_list(shared):
    centres = read_wavelengths(Location.of(shared / "data/indian_pines/wavelengths.txt"))
    assert (len(centres), centres[0], centres[-1]) == (200, 400.02, 2498.96)


def test_any_text_gives_a_table_or_a_message(tmp_path):
    pieces = st.sampled_from(["id", "name", "color", "400", "1e999", "²", *'01,;.\t\n\r"#- '])

    @given(st.lists(pieces).map("".join), st.sampled_from([read_classes, read_wavelengths]))
    def check(text, read):
        with contextlib.suppress(InputError):
            assert len(read(saved(tmp_path, text))) > 0

    check()
