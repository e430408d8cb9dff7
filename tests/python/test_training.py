"""Accumulation, evaluation, steps that are not finite, and the report."""

import json
import math
import re
import shlex
from pathlib import Path

import parity
import pytest
import small_models
from command_line import gradatim, metrics, refusal, trained_weights

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

CHATS = ["train", "model.name=model", "data.train=chats.jsonl", "optimizer.lr=1e-2"]
WEIGHTS = Path("model/model.safetensors")


def column(name, output="output"):
    return [line.get(name) for line in metrics(output)]


@pytest.mark.parametrize(
    "more", [[], ["lora.rank=2"], ["model.scan_layers=true", "data.pack=true"]]
)
def test_accumulation_equals_one_combined_batch(more):
    """Each epoch also ends in a short step, of a short micro-batch."""
    keys = [*CHATS, "model.dropout=0", "train.epochs=2", *more]
    gradatim(*keys, "train.batch=6", "output=combined")
    gradatim(*keys, "train.batch=2", "train.accumulate=3")
    assert column("tokens") == column("tokens", "combined")
    for name in ("loss", "grad_norm"):
        assert column(name) == pytest.approx(column(name, "combined"), rel=2e-5)


@pytest.mark.parametrize("more", [[], ["data.pack=true"], ["data.train=text.txt"]])
def test_evaluation_is_the_mean_over_tokens_with_dropout_off(more):
    keys = [*CHATS, "train.batch=4", "train.steps=5", "train.samples=0", *more]
    expected = trained_weights("plain", *keys)
    assert (
        trained_weights("output", *keys, "data.eval=chats.jsonl", "train.eval_every=2") == expected
    )
    assert [loss is not None for loss in column("eval_loss")] == [False, True, False, True, True]

    (rows,) = parity.batches(parity.Run("model", Path("chats.jsonl"), length=64, batch=11))
    lines = metrics()
    for folder, line, prefix in (("model", lines[0], "initial_"), ("output/model", lines[-1], "")):
        loss = parity.load_model(folder)(input_ids=rows[:, 0], labels=rows[:, 1]).loss.item()
        assert line[prefix + "eval_loss"] == pytest.approx(loss, rel=1e-5)
        assert line[prefix + "eval_perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)


def test_by_default_each_epoch_is_evaluated():
    _, err = gradatim(*CHATS, "data.eval=chats.jsonl", "train.batch=6", "train.epochs=2")
    assert re.findall(r"Evaluation (.*): loss", err) == [
        "before training",
        "at step 2",
        "at step 4",
    ]


def train_on(texts, *keys, status=0):
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    fixed = ["data.shuffle=false", "model.dropout=0", "optimizer.schedule=constant"]
    return gradatim(*CHATS, "data.train=texts.jsonl", *fixed, *keys, status=status)[1]


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("clip", [0, 1])
def test_a_step_that_is_not_finite_changes_nothing(parts, clip):
    small_models.poison_token(Path("model"))
    first, bad, last = (["the step", text][-parts:] for text in ("a slope", "a!b", "falls"))
    keys = [f"train.accumulate={parts}", f"optimizer.clip={clip}"]
    train_on(first + last, *keys, "output=clean")
    assert "Skipped step 2" in train_on(first + bad + last, *keys)
    assert column("skipped") == [None, True, None]
    assert column("loss")[1] is None
    assert ("output" / WEIGHTS).read_bytes() == ("clean" / WEIGHTS).read_bytes()


def test_a_run_of_such_steps_stops_the_job():
    small_models.poison_token(Path("model"))
    texts = ["the", "!", "!", "step", "!", "!", "!", "falls"]
    assert "3 steps in a row were not finite" in train_on(texts, "train.max_skips=2", status=1)
    assert len(metrics()) == 7
    assert "5 of the 8 steps were not finite" in train_on(texts, status=1)
    assert not Path("output/model").exists()


@pytest.mark.parametrize("sharding", [[], ["model.sharding=zero3", "cluster.ranks=2"]])
def test_being_able_to_skip_takes_no_more_memory_than_clipping(sharding):
    def peak(*keys):
        explain = ["explain", "--json", "model.name=model", "data.length=2", *sharding, *keys]
        return json.loads(gradatim(*explain)[0])["peak_bytes"]

    assert peak() <= 1.01 * peak("train.max_skips=0")


def test_a_report_that_cannot_be_written_loses_no_model():
    Path("output/report.html").mkdir(parents=True)
    assert "Warning: cannot write output/report.html" in gradatim(*CHATS, "train.save_every=5")[1]
    assert ("output" / WEIGHTS).exists()


def test_records_under_another_name_are_refused():
    Path("chats.jsonl").rename("chats")
    assert "end its name in .jsonl" in refusal(*CHATS, "data.train=chats", "data.show=1")
    assert "jsonl" not in gradatim(*CHATS, "data.train=text.txt", "data.show=1")[1]


def test_a_sequence_is_shown_with_its_mask():
    out, err = gradatim(*CHATS, "data.show=1")
    assert re.search(r'context +"<user>.*<assistant>"\n.* learned +".*<\|end\|>"', out)
    assert "11 examples" in err
    assert not Path("output").exists()
    assert "makes 11 sequences" in refusal(*CHATS, "data.show=12")


def test_a_model_that_cannot_be_tuned_whole_gets_the_lora_command():
    Path("model").rename("my model")
    config = Path("my model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": 500_000}))
    # They are the wrong ones now, which a run that read them would say.
    keys = [*CHATS[:3], "model.name=my model", "data.length=32", "train.steps=1"]
    message = refusal(*keys, "train.memory_budget=330MiB")
    command = shlex.split(message.split("LoRA far less: ")[1])
    assert command[-2:] == ["lora.rank=8", "optimizer.lr=2e-4"]
    Path("my model/model.safetensors").unlink()
    gradatim(*command[1:])


def test_the_report_has_the_run_and_its_resolved_settings():
    gradatim(*CHATS, "lora.rank=2", "data.eval=chats.jsonl", "train.threads=3")
    page = Path("output/report.html").read_text()
    settings = dict(re.findall(r'<tr class="setting"><td>(.*?)</td><td>(.*?)</td>', page))
    resolved = {"train.steps": "11", "data.length": "64", "lora.alpha": "4", "train.threads": "3"}
    assert resolved.items() <= settings.items()
    assert "Evaluation loss" in page
    assert "One step of" in page
