"""Text in any usual encoding is read as it was typed, and a guess is shown."""

import pytest

from postprint.core.decoding import decode
from postprint.core.errors import InputError, PostprintWarning
from postprint.core.tables import TableOptions, read_table

pytestmark = pytest.mark.filterwarnings("error")


def table(names):
    return f"{names},cost\n" + "".join(f"{row},{row % 7},{row**2}\n" for row in range(40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", table("Zürich,北京")])
def test_unicode_is_read_without_a_word(encoding, text):
    assert decode((text + "\n").encode(encoding), "t.csv") == text + "\n"
    assert decode(b"", "t.csv") == ""


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *(("cp1252", x) for x in ("año,día", "Größe,Süd", "città,€", "naïve,b", "Tromsø,it’s")),
        ("cp1251", "выручка,затраты"),
        ("gbk", "销售数量,产品价格"),
        *(("cp1252", x) for x in ("mês,vendas", "cœur,durée")),
        ("euc_kr", "서울특별시,부산광역시"),
    ],
)
def test_a_code_page_is_read_and_a_name_is_shown(encoding, names):
    shown = rf'read as \S+, which gives "{names.partition(",")[0]}".*--encoding'
    with pytest.warns(PostprintWarning, match=shown):
        assert decode(table(names).encode(encoding), "t.csv", has_flag=True) == table(names)


def test_the_flag_is_offered_only_to_those_who_have_it(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(table("año,día").encode("cp1252"))
    with pytest.warns(PostprintWarning, match="give its --encoding"):
        read_table(path, TableOptions())
    with pytest.warns(PostprintWarning, match="save it as UTF-8"):
        read_table(path)


@pytest.mark.parametrize("encoding", ["iso-8859-15", "utf-16-le", "mac_roman", "UTF8"])
def test_a_stated_encoding_is_obeyed(encoding):
    assert decode("œuf €".encode(encoding), "t.csv", encoding) == "œuf €"


def test_a_byte_order_mark_overrules_the_flag():
    assert decode("склад".encode("utf-8-sig"), "trials.csv", "cp1251") == "склад"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("café au lait".encode("cp1252"), "utf-8", "not valid utf-8 text"),
        ("café".encode("utf-8-sig")[:-1], None, "not valid utf-8 text"),
        ("café".encode("utf-16")[:-1], None, "not valid utf-16le text"),
        ("a,b".encode("utf-16-le"), None, "no byte-order mark"),
        (b"a", "klingon", "unknown encoding"),
    ],
)
def test_what_cannot_be_read_is_refused(content, encoding, message):
    with pytest.raises(InputError, match=message):
        decode(content, "t.csv", encoding)
