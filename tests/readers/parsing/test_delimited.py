import pytest

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.load.text_rows import read_grid
from pipeline.records.timing import BadEntry


def read(text):
    return list(
        read_grid(
            InputFile("a.csv", text.encode()), lambda names: "name" in map(column_key, names), "a name"
        ).keyed_rows()
    )


@pytest.mark.parametrize(
    "text",
    [
        "name,mean_ms\na,1\nb,2",
        "Title, with a comma\n,\n Name ;Mean (ms);\n\na;1;\n;;\nb;2;\n",
        "name\tmean_ms\ra\t1\r# a remark\rname\tmean_ms\rb\t2\r",
        "| name | mean ms |\n|---|--:|\n| a | 1 |\n| b | 2 |\n",
        '"name", "mean_ms"\r\n"a", "1"\r\n\ufeffname,mean_ms\r\n"b", "2"\r\n',
    ],
)
def test_layouts_give_the_same_records(text):
    records = [row.intact() for _, row in read(text)]
    assert records == [{"name": "a", "mean_ms": "1"}, {"name": "b", "mean_ms": "2"}]


def test_positions_count_the_lines_inside_a_quoted_cell():
    assert [at for at, _ in read('title\nname,x\n"a\nb",1\n\nc,2\n')] == ["line 3", "line 6"]


def test_a_row_may_leave_out_trailing_text_but_no_number():
    _, short, *wrong = (row for _, row in read("name,x,note\na,1,fine\nb,2\nb\nb,1,very,fine\n"))
    assert (short.intact(), len(wrong)) == ({"name": "b", "x": "2", "note": ""}, 2)
    for row in wrong:
        with pytest.raises(BadEntry, match="cells where the header has 3"):
            row.intact()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n", "is a header"),
        ("name,x\n", "no rows"),
        ("name,x,X\na,1,2\n", 'two columns "x"'),
        ('name,x\n"a,1\nb,2\n', "quote at line 2"),
        ("name,x,y\na,1,2\nb,1", "middle of line 3"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)
