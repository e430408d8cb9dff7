"""`gradatim eval`, the best model, early stopping, TensorBoard events and sample answers."""

import html
import json
import math
import re
import shlex
import shutil
from pathlib import Path

import parity
import pytest
import torch
from command_line import gradatim, metrics, refusal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoTokenizer

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

BASE = ["model.name=model", "data.train=chats.jsonl"]
# Four chats are soon learned by heart, and then the loss on the others rises.
OVERFIT = ["train", "model.name=model", "data.train=few.jsonl", "data.eval=others.jsonl"]
OVERFIT += ["train.batch=4", "train.steps=40", "train.eval_every=2", "train.samples=0"]
OVERFIT += ["optimizer.lr=5e-3", "optimizer.schedule=constant"]
RESUME = "train.resume=true"


@pytest.fixture(autouse=True)
def halves(gpt2_workspace):
    lines = Path("chats.jsonl").read_text().splitlines(keepends=True)
    Path("few.jsonl").write_text("".join(lines[:4]))
    Path("others.jsonl").write_text("".join(lines[4:]))


def evaluate(*keys):
    return json.loads(gradatim("eval", "--json", *keys)[0])


def eval_losses(output="output"):
    return {line["step"]: line["eval_loss"] for line in metrics(output) if "eval_loss" in line}


def best_step(output="output"):
    losses = eval_losses(output)
    return min(losses, key=losses.get)


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def report(output="output"):
    return html.unescape(Path(output, "report.html").read_text())


def as_if_killed(finished, checkpoint, output):
    """Long after that checkpoint, so that the best model and the events are ahead of it."""
    shutil.copytree(finished, output, ignore=shutil.ignore_patterns("model", "checkpoints"))
    Path(output, "trainer.json").unlink()
    name = f"checkpoints/step-{checkpoint}"
    shutil.copytree(Path(finished, name), Path(output, name))


@pytest.mark.parametrize("keys", [[], ["lora.rank=2", "lora.targets=all-linear"]])
def test_eval_equals_transformers_and_the_run(keys):
    fractions = ["train.epochs=7.5", "optimizer.warmup=0.1", "optimizer.lr=2e-2", "train.batch=6"]
    gradatim("train", *BASE, *fractions, *keys, "data.eval=chats.jsonl", "train.samples=0")
    assert [line["lr"] for line in metrics()][:3] == pytest.approx([0, 1e-2, 2e-2])
    assert len(metrics()) == 15

    (rows,) = parity.batches(parity.Run("model", Path("chats.jsonl"), length=64, batch=11))
    theirs = parity.load_model("output/model")(input_ids=rows[:, 0], labels=rows[:, 1])
    targets = rows[:, 1, 1:]
    count = (targets != parity.IGNORED).sum().item()
    accuracy = (theirs.logits[:, :-1].argmax(-1) == targets).sum().item() / count
    assert 0 < accuracy < 1

    ours = evaluate("model.name=output/model", "data.eval=chats.jsonl", "data.pack=true")
    assert ours["loss"] == pytest.approx(theirs.loss.item(), rel=1e-5)
    assert ours["perplexity"] == pytest.approx(math.exp(ours["loss"]))
    assert (ours["token_accuracy"], ours["tokens"]) == (pytest.approx(accuracy), count)
    assert metrics()[-1]["eval_token_accuracy"] == pytest.approx(accuracy)


def test_eval_takes_a_run_s_config_and_measures_what_it_held_out():
    config = {"model.name": "model", "data.train": "chats.jsonl", "data.eval_fraction": 0.3}
    config |= {"lora.rank": 2, "train.accumulate": 2, "train.steps": 1, "train.samples": 0}
    Path("run.yaml").write_text(json.dumps(config))
    gradatim("train", "run.yaml")
    loss = metrics()[0]["initial_eval_loss"]
    assert gradatim("eval", "run.yaml")[0].startswith(f"loss {loss:.4f}, perplexity ")
    assert evaluate(*BASE)["sequences"] == 11


def test_what_cannot_be_measured_is_refused():
    assert "add data.eval=FILE" in refusal("eval", "model.name=model")
    assert "evaluation does not fit" in refusal("eval", *BASE, "train.memory_budget=1MiB")
    assert "train.patience needs held-out data" in refusal("train", *BASE, "train.patience=1")


def test_a_run_that_ends_worse_says_so_and_has_kept_the_best():
    out, err = gradatim(*OVERFIT, "output=my run")
    losses, best = eval_losses("my run"), best_step("my run")
    assert 2 < best < 40
    warning = f"worse than its best, {losses[best]:.4f} at step {best}; the best model is in"
    assert out == "Saved the model in my run/model\n"
    assert f"{warning} my run/best\nThe report is in my run/report.html\n" in err
    assert warning in report("my run")
    assert f"<dt>Best step</dt><dd>{best} " in report("my run")

    command = shlex.split(err.splitlines()[-1].removeprefix("To try the model: "))
    assert command == ["gradatim", "generate", "model.name=my run/best"]
    gradatim(*OVERFIT, f"train.steps={best}", "train.keep_best=false")
    assert not Path("output/best").exists()
    assert files_of("output/model").items() < files_of("my run/best").items()
    parity.load_model("my run/best")

    shutil.rmtree("my run/model")
    assert "my run/best already exists" in refusal(*OVERFIT, "output=my run")


def test_a_run_that_only_did_harm_says_so():
    assert "lowest before training" in gradatim(*OVERFIT, "optimizer.lr=1", "train.steps=2")[1]


def test_a_folder_named_best_that_no_run_wrote_is_left_alone():
    shutil.copytree("model", "output/best")
    assert "output/best is in the way" in refusal(*OVERFIT, RESUME)
    assert files_of("output/best") == files_of("model")


def test_early_stopping_and_the_best_model_survive_a_resume():
    train = [*OVERFIT, "train.patience=3", "train.save_every=1", "train.keep_checkpoints=99"]
    _, err = gradatim(*train, "output=unbroken")
    best = best_step("unbroken")
    assert f"Stopped early at step {best + 6} of 40" in err
    assert len(metrics("unbroken")) == best + 6

    for checkpoint in (1, best + 3, best + 6):
        output = f"from-{checkpoint}"
        as_if_killed("unbroken", checkpoint, output)
        assert f"at step {best}; the best" in gradatim(*train, RESUME, f"output={output}")[1]
        assert eval_losses(output) == eval_losses("unbroken")
        for folder in ("model", "best"):
            assert files_of(f"{output}/{folder}") == files_of(f"unbroken/{folder}")

    again = [*train, RESUME, "output=unbroken"]
    assert f"already taken its {best + 6} steps" in gradatim(*again)[0]
    assert f"Stopped early at step {best + 8}" in gradatim(*again, "train.patience=4")[1]


def test_a_resumed_run_keeps_the_best_model_of_its_lost_steps_while_the_data_is_the_same():
    train = [*OVERFIT, "train.steps=6", "train.save_every=1", "train.keep_checkpoints=99", RESUME]
    gradatim(*train, "output=first")
    as_if_killed("first", 1, "output")
    # As if it was killed while it moved the files of a new best in.
    Path("output/best.next").mkdir()
    Path("output/best/model.safetensors").rename("output/best.next/model.safetensors")
    gradatim(*train, "optimizer.lr=0")
    assert files_of("output/best") == files_of("first/best")
    assert not Path("output/best.next").exists()

    _, err = gradatim(*train, "train.steps=8", "data.eval=chats.jsonl")
    assert "The held-out data has changed" in err
    assert json.loads(Path("output/best/evaluation.json").read_text())["step"] == 8
    assert json.loads(Path("output/best-earlier-1/evaluation.json").read_text())["step"] < 8


def test_tensorboard_reads_each_step_once_after_a_resume():
    train = [*OVERFIT, "train.steps=6", "train.save_every=3"]
    gradatim(*train, "output=first")
    as_if_killed("first", 3, "output")
    gradatim(*train, RESUME, "optimizer.lr=1e-3")
    events = EventAccumulator("output/tensorboard").Reload()
    for tag, key in {
        "train/loss": "loss",
        "train/grad_norm": "grad_norm",
        "train/learning_rate": "lr",
        "eval/loss": "eval_loss",
        "eval/perplexity": "eval_perplexity",
        "eval/token_accuracy": "eval_token_accuracy",
    }.items():
        lines = [{"step": 0, key: metrics()[0].get(f"initial_{key}")}, *metrics()]
        expected = [(m["step"], pytest.approx(m[key])) for m in lines if m.get(key) is not None]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected


def samples(output="output"):
    page = Path(output, "report.html").read_bytes().decode()
    return [
        {name: html.unescape(text) for name, text in re.findall(r"<h3>(\w+)</h3><pre>\n([^<]*)", x)}
        for x in re.findall("<article>.*?</article>", page, re.DOTALL)
    ]


def greedy_answer(folder, prompt, tokens):
    tokenizer = AutoTokenizer.from_pretrained("model")
    ids = torch.tensor([tokenizer(prompt).input_ids])
    made = parity.load_model(folder).generate(ids, max_new_tokens=tokens, do_sample=False)
    text = tokenizer.decode(made[0, ids.shape[1] :], skip_special_tokens=True)
    return re.sub("[\0-\b\v-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def test_the_samples_are_those_of_transformers_change_no_bit_and_survive_a_resume():
    train = [*OVERFIT, "train.steps=10", "train.save_every=5"]
    gradatim(*train, "output=without")
    gradatim(*train, "train.samples=2")
    assert files_of("output/model") == files_of("without/model")
    assert (len(samples()), samples("without")) == (2, [])

    question, reply = json.loads(Path("others.jsonl").read_text().splitlines()[0])["messages"]
    sample = samples()[0]
    assert sample["Prompt"] == f"<user>{question['content']}<|end|><assistant>"
    assert sample["Expected"] == reply["content"]
    length = len(AutoTokenizer.from_pretrained("model")(reply["content"]).input_ids) + 1
    for name, folder in (("Before", "model"), ("After", "output/model")):
        expected = greedy_answer(folder, sample["Prompt"], 2 * length + 8)
        assert sample[name].removesuffix("…") == expected

    as_if_killed("output", 5, "resumed")
    gradatim(*train, "train.samples=2", RESUME, "output=resumed")
    assert samples("resumed") == samples()


def test_a_tight_budget_leaves_the_samples_out():
    train = [*OVERFIT, "train.steps=1", "train.samples=1"]
    budget = re.search(r"train.memory_budget=\d+MiB", refusal(*train, "train.memory_budget=1MiB"))
    assert "no sample answers, since the memory budget" in gradatim(*train, budget[0])[1]
    assert samples() == []


def test_the_report_has_the_data_that_was_cut_before_the_compiler_s_details():
    _, err = gradatim("train", *BASE, "data.length=26", "train.steps=1")
    (cut,) = (line for line in err.splitlines() if line.startswith("Cut "))
    parts = ["<h2>Loss", f"<li>{cut}</li>", "under 20 steps", "The compiled step", "Configuration"]
    places = [report().index(part) for part in parts]
    assert places == sorted(places)
