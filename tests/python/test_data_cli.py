"""Which files, columns and length a run uses, and that every command agrees on them."""

import json
import re
import shutil
from pathlib import Path

import pytest
from command_line import gradatim, metrics, refusal

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

MODEL = "model.name=model"
OLD_RUN = Path(__file__).parents[1] / "trainer/files/records-v1"


def write(path, *records):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_splits(**counts):
    for split, count in counts.items():
        write(f"data/{split}.jsonl", *[{"text": split}] * count)


def examples(notes):
    """How many the run trains on, and how many it evaluates."""
    return [int(count) for count in re.findall(r"from (\d+) example", notes)]


@pytest.mark.parametrize(
    ("keys", "counts"),
    [([], [3, 2]), (["data.eval=data"], [3, 2]), (["data.eval=data/test.jsonl"], [3, 1])],
)
def test_only_the_training_split_is_learned(keys, counts):
    write_splits(train=3, valid=2, test=1)
    assert examples(gradatim("train", MODEL, "data.train=data", *keys)[1]) == counts


def test_a_file_in_data_eval_is_never_trained_on():
    write_splits(first=3, second=2)
    Path("link.jsonl").symlink_to("data/second.jsonl")
    train = ["train", MODEL, "data.eval=link.jsonl"]
    assert "never trained on" in refusal(*train, "data.train=data/second.jsonl")
    assert examples(gradatim(*train, "data.train=data")[1]) == [3, 2]
    assert "not a held-out one" in gradatim(*train, "data.train=link.jsonl", "output=same")[1]


def test_held_out_files_do_not_stand_in_for_a_training_file_in_data_eval():
    write_splits(train=3, valid=2, test=1)
    keys = ["data.train=data", "data.eval=data/train.jsonl"]
    assert "never trained on" in refusal("train", MODEL, *keys)


@pytest.mark.parametrize("output", ["data/runs/first", "data"])
def test_the_output_may_lie_among_the_data(output):
    write_splits(all=3)
    train = ["train", MODEL, "data.train=data", "train.save_every=6"]
    gradatim(*train, f"output={output}")
    gradatim(*train, f"output={output}", "train.epochs=2", "train.resume=true")
    assert len(metrics(output)) == 6
    assert examples(gradatim(*train, "output=data/second")[1]) == [3]


def test_keys_name_the_columns_and_the_rest_are_listed():
    Path("a.csv").write_text("id,text,label\n1,I loved it.,good\n")
    show = ["train", MODEL, "data.train=a.csv", "data.show=1"]
    keys = re.search(r"give (data.prompt=\S+ data.completion=\S+)", refusal(*show))[1].split()
    out, err = gradatim(*show, *keys)
    assert 'learned  "good<|end|>"' in out
    assert 'Ignored the field "id"' in err
    assert "has no columns" in refusal(*show, "data.train=text.txt", *keys)


def test_a_question_keeps_its_template_when_its_columns_are_named():
    write("a.jsonl", {"problem": "the", "solution": "step", "answer": "a"})
    write("b.jsonl", {"problem": "the", "solution": "step"})
    show = ["train", MODEL, "data.show=1"]
    named = gradatim(*show, "data.train=a.jsonl", "data.prompt=problem", "data.completion=solution")
    assert named[0] == gradatim(*show, "data.train=b.jsonl")[0]
    assert "<user>" in named[0]


def test_a_title_that_is_a_columns_name_is_named_as_the_cause():
    Path("a.csv").write_text("Text,\nid,text\n1,the step\n")
    assert "If line 1 is a title" in refusal("train", MODEL, "data.train=a.csv")


def test_the_default_length_fits_and_a_resumed_run_keeps_its_own():
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_positions": 1024}))
    Path("model/model.safetensors").unlink()
    write("long.jsonl", {"prompt": "z" * 600, "completion": "z"}, {"text": "a"})
    keys = [MODEL, "data.train=long.jsonl"]
    out, err = gradatim("train", *keys, "data.show=1")
    assert out.startswith("602 tokens, 2 learned")
    assert "Using data.length=640" in err
    assert json.loads(gradatim("explain", "--json", *keys)[0])["length"] == 640

    gradatim("train", *keys, "data.length=16", "train.save_every=1")
    assert "up to 16 tokens" in gradatim("train", *keys, "train.epochs=2", "train.resume=true")[1]


def test_a_run_under_the_first_rules_goes_on_with_the_data_that_it_had():
    """It trained on all three splits, on a rejected completion, and on a text beside a label."""
    shutil.copytree(OLD_RUN, "old")
    Path("base").mkdir()
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(Path("old/run/checkpoints/step-1", name), "base")
    # A class that a new run refuses.
    Path("base/tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizerFast"}')
    train = ["train", "model.name=base", "data.train=old/data", "output=old/run"]
    for steps in (2, 3):
        err = gradatim(*train, f"train.steps={steps}", "train.resume=true")[1]
        assert f"Resuming after step {steps - 1}" in err
        assert examples(err) == [4]


def test_a_key_that_the_command_does_not_use_is_reported():
    Path("run.yaml").write_text("model.name: model\ntrain.steps: 5\n")
    err = gradatim("tokenize", "run.yaml", "temperature=0")[1]
    assert err == "Ignoring temperature, which this command does not use\n"
    err = gradatim("generate", MODEL, "prompt=a", "tokens=1", "lora.rank=2", "train.seed=1")[1]
    assert re.findall(r"Ignoring (\S+),", err) == ["lora.rank"]


@pytest.mark.parametrize(
    ("spelling", "count"),
    [
        ("data/a.jsonl,data/b.jsonl", 3),
        ('["data/a.jsonl", "data/c,d.jsonl"]', 5),
        ("[data/a.jsonl, ~/data/*.jsonl]", 7),
        ("data/{a,b}.jsonl", 3),
        ("data/c,d.jsonl", 4),
        ("**/[ae].jsonl", 9),
    ],
)
def test_lists_and_globs_name_each_file_once(spelling, count, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write_splits(a=1, b=2, **{"c,d": 4})
    write("data/[deep]/e.jsonl", *[{"text": "e"}] * 8)
    assert examples(gradatim("train", MODEL, f"data.train={spelling}", "data.show=1")[1]) == [count]


def test_a_list_may_be_yaml_and_mistakes_in_one_are_named():
    write_splits(a=1, b=2)
    Path("run.yaml").write_text("data:\n  train:\n    - data/a.jsonl\n    - data/b*\n")
    show = [MODEL, "data.show=1"]
    assert examples(gradatim("train", "run.yaml", *show)[1]) == [3]
    assert "no data file matches data/*.csv" in refusal("train", *show, "data.train=data/*.csv")
    assert "c.jsonl: No such file" in refusal("train", *show, "data.train=data,c.jsonl")
    assert "both plain text" in refusal("train", *show, "data.train=data,text.txt")
    assert "with commas" in refusal("train", *show, "data.train=data/a.jsonl", "data/b.jsonl")
    err = gradatim("train", *show, "data.train=data/a.jsonl", "data.train=data/b.jsonl")[1]
    assert "Only the last data.train counts" in err


def test_a_glob_holds_out_the_splits_and_skips_a_run_s_output():
    write_splits(train=3, valid=2, test=1)
    for name in ("metrics.jsonl", "best/a.json", "tensorboard/b.json"):
        write(f"data/{name}", {"text": "written"})
    train = ["train", MODEL, "output=data", "data.show=1"]
    assert examples(gradatim(*train, "data.train=data/**/*.json*")[1]) == [3]
    assert examples(gradatim(*train, "data.train=data/train.jsonl,data/test.jsonl")[1]) == [4]


def test_a_fraction_of_a_pipe_is_held_out_and_a_resumed_run_holds_out_the_same():
    lines = "".join(json.dumps({"text": f"line {i}"}) + "\n" for i in range(10)).encode()
    Path("pipe.jsonl").symlink_to("/dev/stdin")
    train = ["train", MODEL, "data.train=pipe.jsonl", "data.eval_fraction=0.2"]
    err = gradatim(*train, "train.steps=1", "train.save_every=1", stdin=lines)[1]
    assert examples(err) == [8, 2]
    resume = [*train, "train.steps=2", "train.resume=true"]
    assert "other training data" in gradatim(*resume, "train.seed=1", stdin=lines, status=2)[1]
    assert "Resuming after step 1" in gradatim(*resume, stdin=lines)[1]
    assert "leave one out" in refusal(*train, "data.eval=text.txt", "output=other")
    assert "nothing to learn" in refusal(*train, "data.eval_fraction=1")
