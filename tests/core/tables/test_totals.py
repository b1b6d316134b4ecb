"""Rows that sum up others are left out or asked about, and data that resembles them is kept."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint.core.errors import InputError

HEADER, NORTH, SOUTH = "site,cost\n", "A,10\nB,25\nC,41\n", "D,7\nE,19\n"
BODY, COSTS = NORTH + SOUTH, [10, 25, 41, 7, 19]


@pytest.mark.parametrize(
    "rows",
    [
        BODY + "Summe:,102\n",
        BODY + ",102\n",
        BODY + "Total,\n",
        BODY + "Lowest,7\nHighest,41\n",
        BODY + "Average,20.4\n",
        BODY + "Min,7\nMax,41\n",
        BODY + "Total,102\nMean,20\nMedian,19\nStd dev,13.56\nCount,5\n",
        "Total,102\n" + BODY,
        ",102\n" + BODY,
        "Total,102\n" + BODY + "Grand total,102\n",
        NORTH + "Subtotal,76\n" + SOUTH,
        NORTH + "Subtotal,76\n" + SOUTH + "Subtotal,26\nTotal,102\n",
        NORTH + "North Total,76\n" + SOUTH + "South Total,26\nGrand Total,102\n",
        "Total north,76\n" + NORTH + "Total south,26\n" + SOUTH,
    ],
)
def test_summaries_that_add_up_are_left_out(read, guesses, rows):
    table = read(HEADER + rows)
    assert (table.text("site"), table.numbers("cost").tolist()) == ([*"ABCDE"], COSTS)
    lines = (HEADER + rows).splitlines()
    assert [lines[line - 1] for line in table.lines] == BODY.splitlines()
    assert guesses() == {"totals_skipped"}


def test_a_total_counts_rows_whose_category_is_a_label_too(read):
    table = read("grade,cost\nGood,10\nAverage,25\nPoor,41\nAverage,7\nGood,19\nTotal,102\n")
    assert table.numbers("cost").tolist() == COSTS


def test_a_total_with_a_doubtful_mark_is_left_out(read):
    table = read("site;cost\nA;500\nB;700\nC;34\nTotal;1.234\n")
    assert table.numbers("cost").tolist() == [500, 700, 34]


@pytest.mark.parametrize(
    "rows",
    [
        BODY + "Total,31\n",
        BODY + "F,102\n",
        BODY + "Average,25\n",
        BODY + "Max,41\n",
        BODY + "Total cost,102\n",
        BODY + "Total,102\nMax,40\n",
        "Total,31\n" + BODY,
        NORTH + "Total,76\n" + SOUTH,
        NORTH + "Total,300\n" + SOUTH,
        NORTH + "Subtotal,70\n" + SOUTH,
        NORTH + "Total,76\n" + SOUTH + "Total,26\n",
        NORTH + "North Average,25.3\n" + SOUTH + "South Average,13\n",
    ],
)
def test_rows_that_may_be_summaries_need_the_flag(read, rows):
    with pytest.raises(InputError, match=r"lines? \d.* of totals.*\n.*--totals-row"):
        read(HEADER + rows)
    assert read(HEADER + rows, totals_row=True).numbers("cost").tolist() == COSTS
    assert len(read(HEADER + rows, totals_row=False)) == rows.count("\n")


def test_a_first_row_that_sums_many_needs_the_flag_whatever_its_label(read):
    with pytest.raises(InputError, match="line 2: this may be a row of totals"):
        read(HEADER + "All sites,204\n" + BODY * 2)


def test_the_flag_leaves_out_a_last_row_that_shows_nothing(read):
    assert read(HEADER + BODY + "F,3\n", totals_row=True).numbers("cost").tolist() == COSTS


@pytest.mark.parametrize(
    "content",
    [
        "x\n1\n2\n3\n",
        "x,y\n0,0\n0,0\n0,0\n",
        "x,y,z\n1,0,0\n0,1,0\n0,0,1\n1,1,1\n",
        "x,cost\n1,9\n2,7\n4,3\n7,5\n",
        "x\n" + "".join(f"{2**power}\n" for power in range(14)),
        "type,share\na,0.5\nb,0.25\nc,0.15\nd,0.1\n",
        "question,answer\nwhy,so\nhow much,total\n",
        "name,age,late\nAnn,30,1\nBo,52,0\nMax,41,1\n",
        "name,late\nAnn,1\nMax,1\nBo,0\n",
        "film,stars\nUp,7\nTotal Recall,7\nJaws,8\nMean Girls,7\nHeat,6\n",
        "pooling,score\nmean,3\nmax,5\ncls,4\nmean,4\nmax,5\n",
        "word,uses\ncat,30\nsum,12\ndog,25\nfox,4\n",
    ],
)
def test_data_that_resembles_a_summary_is_kept(read, guesses, content):
    assert len(read(content)) == content.count("\n") - 1
    assert guesses() == set()


@given(
    seed=st.integers(0, 1000),
    above=st.lists(st.sampled_from(["sum", "mean"]), unique=True),
    below=st.lists(st.sampled_from(["min", "max", "median", "std", "count"]), unique=True),
)
def test_no_summary_by_pandas_is_read_as_data(read, seed, above, below):
    values = np.random.default_rng(seed).integers(1, 900, (20, 3))
    frame = pd.DataFrame(values, [f"P{row}" for row in range(20)], [*"abc"])
    summaries = frame.agg(["sum", "mean", "min", "max", "median", "std", "count"]).round(2)
    sheet = pd.concat([summaries.loc[above], frame, summaries.loc[below]])
    with contextlib.suppress(InputError) if len(below) == 1 else contextlib.nullcontext():
        assert read(sheet.to_csv(index_label="plan")).text("plan") == list(frame.index)


def test_what_describe_appends_is_not_read_as_data(read):
    frame = pd.DataFrame({"a": np.arange(30) ** 2}, [f"P{row}" for row in range(30)])
    with pytest.raises(InputError, match="rows of totals"):
        read(pd.concat([frame, frame.describe()]).to_csv(index_label="plan"))
