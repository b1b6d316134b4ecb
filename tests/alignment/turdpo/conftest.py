import pytest

from postprint.alignment.preferences import as_preferences
from postprint.datasets.word_problems import make_word_problems

CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}:\n{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


@pytest.fixture(scope="session")
def rows():
    """Twelve pairs of generated solutions, in TRL's plain format."""
    pairs = as_preferences(make_word_problems(6, seed=0), name="rows").pairs[::2][:12]
    return [{key: pair.record[key] for key in ("prompt", "chosen", "rejected")} for pair in pairs]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, rows):
    from postprint.alignment.turdpo.files import write_tiny_model

    texts = [text for row in rows for text in row.values()]
    folder = write_tiny_model(tmp_path_factory.mktemp("model"), texts, seed=0)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return str(folder)
