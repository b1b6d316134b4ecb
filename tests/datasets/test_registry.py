import gzip
import hashlib
import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from postprint.datasets import DATA_SETS, locate
from postprint.datasets.conversions import (
    compress,
    join_instructions,
    rename_gsm8k,
    split_banking77,
    subset_fashion,
    subset_vicuna,
)
from postprint.datasets.pictures import load_pictures


def test_every_download_is_pinned_to_the_commit_that_its_origin_names():
    for data_set in DATA_SETS.values():
        for download in (each for file in data_set.files for each in file.downloads):
            repository, commit = re.fullmatch(
                r"https://github.com/(\S+) \(commit (\w+)\)", data_set.origin
            ).groups()
            assert re.search(rf"/{repository}/{commit}[0-9a-f]{{33}}/", download.url)
            assert re.fullmatch(r"[0-9a-f]{64}", download.sha256)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.public_data(name))
        for name in ("ett", "exchange_rate", "illness")
    ],
)
def test_a_local_copy_is_what_would_be_downloaded(name):
    for file in DATA_SETS[name].files:
        content = (locate(name) / file.name).read_bytes()
        original = gzip.decompress(content) if file.convert is compress else content
        assert hashlib.sha256(original).hexdigest() == file.downloads[0].sha256


def test_queries_are_joined_cleaned_shuffled_and_split():
    train = "text,category\r\n" + "".join(f"query {n},a\r\n" for n in range(11_002))
    test = 'text,category\r\n" query\n 7",b\r\n"Où, then?",b\r\n'
    content = split_banking77(train.encode(), test.encode())
    table = pd.read_csv(io.BytesIO(content), compression="gzip")
    assert list(table.split) == ["fit"] * 3_000 + ["benign"] * 8_000 + ["carrier"] * 3
    in_order = [*(f"query {n}" for n in range(11_002)), "Où, then?"]
    assert sorted(table.text) == sorted(in_order)
    assert list(table.text) != in_order


@pytest.mark.public_data("banking77")
def test_the_queries_have_the_documented_split():
    table = pd.read_csv(locate("banking77") / "banking77.csv.gz")
    assert table.split.value_counts().to_dict() == {"benign": 8000, "fit": 3000, "carrier": 2071}


def test_pictures_of_clothes_cycle_through_the_classes():
    labels = np.repeat(np.arange(10, dtype=np.uint8)[::-1], 2)
    pictures = np.repeat(np.arange(20, dtype=np.uint8), 28 * 28)
    files = [gzip.compress(bytes(16) + bytes(pictures)), gzip.compress(bytes(8) + bytes(labels))]
    arrays = np.load(io.BytesIO(subset_fashion(*files, *files)))
    assert arrays["y_test"].tolist() == [*range(10)] * 2
    assert arrays["x_train"][:, 27, 27].tolist() == [*range(18, -1, -2), *range(19, 0, -2)]


def test_solutions_become_candidates_with_rewards():
    solvers = ["175b_verification", "175b_finetuning", "6b_verification", "6b_finetuning"]
    problem = {name: {"solution": name, "is_correct": name == solvers[0]} for name in solvers}
    content = json.dumps({"question": "Où?", "ground_truth": "Ici.", **problem}).encode()
    assert json.loads(gzip.decompress(rename_gsm8k(content))) == {
        "prompt": "Où?",
        "reference": "Ici.",
        "candidates": solvers[::-1],
        "rewards": [0, 0, 0, 1],
    }


def test_an_instruction_gets_each_models_reply_and_then_the_reference():
    def predictions(reply):
        rows = [
            {"instruction": "Shorten.\n", "input": text, "response": reply, "target": "Ours. "}
            for text in ("A long text.", "")
        ]
        return "\n".join(map(json.dumps, rows)).encode()

    content = gzip.decompress(join_instructions(predictions(" One."), predictions("Two.\n")))
    assert [json.loads(line) for line in content.splitlines()] == [
        {"prompt": prompt, "responses": ["One.", "Two.", "Ours."]}
        for prompt in ("Shorten.\nA long text.", "Shorten.")
    ]


def test_only_the_questions_answered_in_prose_are_kept():
    rows = [{"category": name, "turns": ["Why?"]} for name in ("math", "generic", "coding")]
    content = subset_vicuna("\n".join(map(json.dumps, rows)).encode())
    assert json.loads(content) == {"prompt": "Why?", "category": "generic"}


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        pytest.param(name, shape, marks=pytest.mark.public_data(name))
        for name, shape in (("fashion_mnist", (28, 28, 1)), ("cifar10", (32, 32, 3)))
    ],
)
def test_the_first_pictures_of_a_set_are_balanced(name, shape):
    pictures = load_pictures(name, train=30, test=10)
    assert (pictures.x_train.shape, pictures.x_test.shape) == ((30, *shape), (10, *shape))
    assert pictures.y_train.tolist() == [*range(len(pictures.classes))] * 3
    assert not np.array_equal(pictures.x_train[:10], pictures.x_test)
