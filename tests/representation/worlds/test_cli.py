import json
import pickle

import pytest

from postprint.representation.worlds.api.task_lookup import find_tasks

CODE = """
from postprint.representation.worlds import Task
north = Task("north", 2, lambda p: p[:, 0, 1] > p[:, 1, 1], "category", balanced=True)
broken = Task("broken", 2, lambda p: p[:, 5], "number")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, world, tiny):
    monkeypatch.chdir(tmp_path)
    world.to_frame()[["id", "x", "y"]].to_csv("world.csv", index=False)
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path


def test_generate_writes_rows_for_a_trainer_and_their_key(postprint, folder):
    outcome = postprint(
        "worlds", "generate", "--world", "world.csv", "-n", 9, "--out", "d.jsonl", "--key", "k.csv"
    )
    rows = [json.loads(line) for line in (folder / "d.jsonl").read_text().splitlines()]
    assert (outcome.status, len(rows), list(rows[0])) == (0, 9, ["task", "prompt", "completion"])
    assert rows[0]["prompt"].split()[1] in (folder / "k.csv").read_text()


def test_a_users_task_goes_through_every_verb(postprint, folder):
    given = ["--world", "world.csv", "--tasks", "distance,angle,mine.py:north", "--steps", 2]
    study = postprint(
        "worlds", "converge", *given, "--task-counts", 1, "--seeds", 1, "--out", "s", "--json"
    )
    assert (study.json["groups"][0]["interval"], len(study.json["models"])) == ([None, None], 3)
    trained = postprint("worlds", "train", *given, "--out", "m", "--json").json
    assert {"metric", "value", "chance"} < set(trained["tasks"]["north"])
    assert {"probe_r2", "history", "seconds"} < set(trained)
    probed = postprint("worlds", "probe", "m", "--json").json
    assert probed["layers"][0]["r2"] == pytest.approx(trained["probe_r2"])
    compared = postprint("worlds", "compare", "m", "s/models/north-0", "--plot", "c.svg")
    assert "cka, layer 2" in compared.out
    assert "--define" in postprint("worlds", "adapt", "m").err
    options = ["--define", "mine.py:north", "--pairs", "--seeds", 1, "--plot", "a.svg"]
    adapted = postprint("worlds", "adapt", "m", *options)
    assert "angle+north" in adapted.out
    saved = json.loads((folder / "m/adaptation/adaptation.json").read_text())
    assert (len(saved["transfer"]), len(saved["interference"]), saved["divergent"]) == (3, 3, [])


def test_a_task_from_a_file_reaches_a_worker_without_its_module():
    sent = pickle.dumps(find_tasks("mine.py:north")[0])
    assert b"postprint_user" not in sent
    assert pickle.loads(sent)([[(0, 1), (0, 0)]]).tolist() == ["TRUE"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --world world.csv --tasks mine.py:broken --out m", "mine.py, line 4: IndexError"),
        ("train --world world.csv --cities 50 --out m", "leave them out"),
        ("train --size huge --out m", "--size"),
        ("train --out m --plot map.txt", "unknown format"),
        ("generate --world world.csv --out world.csv", "also an input"),
        ("probe", "either a folder"),
        ("probe world.csv", "not a file that postprint saved"),
        ("compare m", "two or more"),
        ("converge --task-counts one --out m", "such as 1,2,3"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(postprint, folder, line, message):
    outcome = postprint("worlds", *line.split())
    assert (outcome.status, outcome.out, (folder / "m").exists()) == (2, "", False)
    assert message in outcome.err


@pytest.mark.parametrize("format", ["compact", "text"])
def test_trls_trainer_learns_from_the_completions_alone(postprint, folder, format):
    trl = pytest.importorskip("trl")
    import datasets
    import transformers

    given = ["--world", "world.csv", "--tasks", "distance,compass", "--format", format]
    assert postprint("worlds", "generate", *given, "-n", 4, "--out", "d.jsonl").status == 0
    rows = datasets.Dataset.from_json("d.jsonl", cache_dir=str(folder / "cache"))
    texts = [row["prompt"] + row["completion"] for row in rows]
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        texts, 300, show_progress=False
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    network = transformers.LlamaForCausalLM(config)
    before = network.lm_head.weight.clone()
    options = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": "none"}
    arguments = trl.SFTConfig("sft", max_steps=1, **options)
    trainer = trl.SFTTrainer(network, arguments, train_dataset=rows, processing_class=tokenizer)
    labels = trainer.data_collator(list(trainer.train_dataset))["labels"]
    learned = [tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in labels]
    assert learned == list(rows["completion"])
    trainer.train()
    assert not before.equal(network.lm_head.weight)
