import numpy as np
import pytest

from postprint import PostprintWarning
from postprint.alignment.judges import Judge
from postprint.llm import ScriptedModel


def test_a_reply_wins_only_in_both_orders_and_no_verdict_is_no_tie():
    model = ScriptedModel(lambda messages: messages[0]["content"].partition("|")[0])
    judge = Judge(model, "{first}|", "any")
    assert judge(["?"] * 3, ["1", "Reply 2.", "1"], ["2", '{"winner": "1"}', "1"]) == [1, 0, 0.5]
    with pytest.warns(PostprintWarning, match="judge_unclear"):
        assert np.isnan(judge(["?"] * 2, ["1 or 2", "Reply 1 is wrong."], ["2", "2"])).all()
