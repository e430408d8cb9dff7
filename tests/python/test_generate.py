"""`gradatim generate`, whose greedy output is that of transformers."""

import json
import re
import subprocess
from pathlib import Path

import parity
import pytest
import small_models
import small_tokenizers
import torch
from command_line import gradatim
from transformers import AutoTokenizer

PROMPT = "the slope of a café falls 雪 12 of the step of a slope"
CHAT_TEMPLATE = small_models.CHAT_TEMPLATE + "{% if add_generation_prompt %}<>{% endif %}"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_model(kind="llama", **settings):
    folder = small_models.save_model(Path("model"), kind, **settings)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return AutoTokenizer.from_pretrained(folder)


def generate(*keys, name="model", stdin="", status=0):
    """Its output and its notes. Decoding them checks that they are UTF-8."""
    command = ["gradatim", "generate", f"model.name={name}", *keys]
    result = subprocess.run(command, input=stdin.encode(), capture_output=True)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def greedy(ids, tokens, name="model"):
    made = parity.load_model(name).generate(
        torch.tensor([ids]), do_sample=False, max_new_tokens=tokens
    )
    return made[0, len(ids) :].tolist()


def text_of(ids, tokenizer):
    return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def chat_ids(messages, tokenizer):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("llama", torch.bfloat16),
        ("qwen2", torch.float32),
        ("qwen3", torch.float16),
        ("gpt2", torch.bfloat16),
    ],
)
def test_greedy_text_equals_that_of_transformers(kind, dtype):
    tokenizer = make_model(kind, dtype=dtype)
    small_models.save_adapter(
        Path("adapter"), Path("model"), target_modules="all-linear", fan_in_fan_out=kind == "gpt2"
    )
    ids = tokenizer(PROMPT).input_ids
    expected = {name: text_of(greedy(ids, 30, name), tokenizer) for name in ("model", "adapter")}
    assert expected["model"] != expected["adapter"]
    for name, text in expected.items():
        keys = [f"prompt={PROMPT}", "tokens=30", "temperature=0", "chat=false"]
        assert generate(*keys, name=name)[0] == text + "\n"


def test_a_chat_keeps_its_history_and_a_prompt_is_its_first_message():
    tokenizer = make_model(max_position_embeddings=512)
    messages, replies = [], []
    for line in ("the step", "雪 falls", "of a"):
        messages.append({"role": "user", "content": line})
        reply = text_of(greedy(chat_ids(messages, tokenizer), 40), tokenizer)
        messages.append({"role": "assistant", "content": reply})
        replies.append(reply + "\n")
    keys = ["tokens=40", "temperature=0"]
    assert generate(*keys, stdin="the step\r\n\n雪 falls\nof a")[0] == "".join(replies)
    assert generate(*keys, "prompt=the step")[0] == replies[0]


def test_it_stops_at_any_end_token_of_the_generation_config():
    tokenizer = make_model()
    made = greedy(tokenizer(PROMPT).input_ids, 10)
    Path("model/generation_config.json").write_text(json.dumps({"eos_token_id": [0, made[6]]}))
    expected = text_of(made[: made.index(made[6])], tokenizer)
    assert generate(f"prompt={PROMPT}", "temperature=0", "chat=false") == (expected + "\n", "")


@pytest.mark.parametrize(
    "settings",
    [
        {"max_new_tokens": 20, "temperature": 9.0, "repetition_penalty": 1.5},
        {"max_length": 40, "do_sample": True, "top_k": 1, "no_repeat_ngram_size": 1},
    ],
)
def test_its_defaults_are_those_of_the_generation_config(settings):
    tokenizer = make_model()
    ids = tokenizer(PROMPT).input_ids
    plain = text_of(greedy(ids, 20), tokenizer)
    Path("model/generation_config.json").write_text(json.dumps(settings | {"eos_token_id": 0}))
    made = parity.load_model("model").generate(torch.tensor([ids]))[0, len(ids) :]
    expected = text_of(made, tokenizer)
    assert not plain.startswith(expected)
    assert generate(f"prompt={PROMPT}", "chat=false")[0] == expected + "\n"


def test_a_way_of_decoding_that_it_lacks_is_refused():
    make_model()
    Path("model/generation_config.json").write_text('{"num_beams": 4}')
    assert "num_beams is 4, but generate does not" in generate("prompt=a", status=2)[1]


def train(record, *keys):
    Path("data.jsonl").write_text(json.dumps(record))
    gradatim("train", "model.name=model", "data.train=data.jsonl", "optimizer.lr=3e-2", *keys)


@pytest.mark.parametrize("keys", [[], ["lora.rank=8"]])
def test_a_tuned_model_stops_where_its_template_ends_a_reply(keys):
    tokenizer = make_model()
    tokenizer.add_tokens(["<stop>"], special_tokens=True)
    tokenizer.chat_template = small_models.CHAT_TEMPLATE.replace("<|end|>", "<stop>")
    tokenizer.save_pretrained("model")
    chat = [{"role": "user", "content": "Ping"}, {"role": "assistant", "content": "Pong"}]
    train({"messages": chat}, "train.steps=40", *keys)
    assert generate("prompt=Ping", name="output/model") == ("Pong\n", "")
    if not keys:
        made = greedy(chat_ids(chat[:1], tokenizer), 20, "output/model")
        assert tokenizer.decode(made) == "Pong<stop>"


@pytest.mark.parametrize("names", [("prompt", "completion"), ("instruction", "output")])
def test_a_model_tuned_without_a_template_is_prompted_as_it_was_trained(names):
    tokenizer = make_model(max_position_embeddings=256)
    if "instruction" in names:
        Path("model/chat_template.jinja").unlink()
    train(dict(zip(names, ("Ping", "Pong"), strict=True)), "train.steps=1", "optimizer.lr=0")
    shown = gradatim("train", "model.name=model", "data.train=data.jsonl", "data.show=1")[0]
    prompt = json.loads(shown.splitlines()[1].split("context")[1])
    expected = text_of(greedy(tokenizer(prompt).input_ids, 10, "output/model"), tokenizer)
    assert generate("prompt=Ping", "tokens=10", name="output/model")[0] == expected + "\n"


def test_a_prompt_that_starts_with_bos_gets_no_second_one():
    tokenizer = make_model()
    tokenizer.bos_token = tokenizer.eos_token
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained("model")
    keys = ["chat=false", "tokens=20"]
    assert generate("prompt=<|end|>the", *keys) == generate("prompt=the", *keys)


def test_the_seed_decides_what_is_sampled():
    make_model()
    first, again, other = (
        generate("prompt=the", "tokens=20", "temperature=0.7", f"train.seed={seed}")
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_it_keeps_within_the_positions_of_the_model():
    make_model("gpt2")
    assert "model's 64 positions" in generate("prompt=the", "temperature=0")[1]
    assert "Forgetting the oldest" in generate("temperature=0", stdin="the\nstep\n")[1]
    assert "only 64 positions" in generate(f"prompt={'z' * 65}", "chat=false", status=2)[1]


def with_tokenizer(kind):
    folder = small_models.save_model(Path("model"), "llama", vocab_size=small_tokenizers.VOCABULARY)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    small_tokenizers.KINDS[kind][0](folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ends = {"eos_token_id": tokenizer.eos_token_id}
    (folder / "generation_config.json").write_text(json.dumps(ends))
    return tokenizer


@pytest.mark.parametrize("kind", ["llama2", "gemma3"])
def test_spaces_and_byte_tokens_are_decoded_as_in_transformers(kind):
    tokenizer = with_tokenizer(kind)
    lines = ["the", "a slope", "step of", "雪", "café falls", "12"]
    keys = ["tokens=12", "temperature=0"]
    continuations = ""
    for line in lines:
        # The line's last token is no byte, which could spoil a run of them.
        ids = tokenizer(line + ".").input_ids
        whole = text_of(ids + greedy(ids, 12), tokenizer)
        continuations += whole.removeprefix(text_of(ids, tokenizer)) + "\n"
    stdin = "".join(f"{line}.\n" for line in lines)
    assert generate(*keys, "chat=false", stdin=stdin)[0] == continuations
    chat = [{"role": "user", "content": lines[0]}]
    reply = text_of(greedy(chat_ids(chat, tokenizer), 12), tokenizer) + "\n"
    assert generate(*keys, f"prompt={lines[0]}")[0] == reply


def test_stop_may_be_a_byte_token_or_a_special_token():
    tokenizer = with_tokenizer("mistral")
    made = greedy(tokenizer("the").input_ids, 20)
    spell = tokenizer.convert_ids_to_tokens
    at = next(i for i, id_ in enumerate(made) if re.fullmatch("<0x[2-7].>", spell(id_)))
    letter = tokenizer.decode(made[at])
    [answer] = answers("a.txt", "the", "chat=false", "stop=" + json.dumps([letter]))
    assert (answer["tokens"], answer["finish_reason"]) == (at + 1, "stop")

    tokenizer.add_tokens([spell(made[3])], special_tokens=True)
    tokenizer.save_pretrained("model")
    [answer] = answers("a.txt", "the", "chat=false", "stop=" + spell(made[3]))
    assert (answer["tokens"], answer["finish_reason"]) == (made.index(made[3]) + 1, "stop")


def test_a_system_message_opens_the_chat():
    tokenizer = make_model()
    chat = [{"role": "system", "content": "a slope"}, {"role": "user", "content": "the"}]
    expected = text_of(greedy(chat_ids(chat, tokenizer), 10), tokenizer)
    keys = ["prompt=the", "system=a slope", "tokens=10"]
    assert generate(*keys)[0] == expected + "\n" != generate("prompt=the", "tokens=10")[0]
    assert "system needs a chat template" in generate(*keys, "chat=false", status=2)[1]
    Path("model/chat_template.jinja").write_text("{{ messages[-1].content }}")
    assert "leaves out system messages" in generate(*keys, status=2)[1]


def test_keys_override_the_generation_config():
    tokenizer = make_model()
    ids = tokenizer(PROMPT).input_ids
    model = parity.load_model("model")
    made = model.generate(torch.tensor([ids]), max_new_tokens=20, repetition_penalty=1.7)
    expected = text_of(made[0, len(ids) :], tokenizer)
    assert expected != text_of(greedy(ids, 20), tokenizer)
    Path("model/generation_config.json").write_text('{"repetition_penalty": 1.1, "top_k": 9}')
    keys = [f"prompt={PROMPT}", "chat=false", "tokens=20", "repetition_penalty=1.7"]
    assert generate(*keys, "top_k=1", "temperature=5")[0] == expected + "\n"
    assert generate(*keys, "top_k=2")[0] != expected + "\n"

    stop = re.search(r"\w\w", expected[5:])[0]
    stopped = expected[: expected.index(stop)] + "\n"
    assert generate(*keys, "stop=" + json.dumps(["never", stop])) == (stopped, "")
    assert "empty text" in generate(*keys, 'stop=[""]', status=2)[1]
    assert "above 0" in generate(*keys, "repetition_penalty=0", status=2)[1]


def answers(name, contents, *keys):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return [json.loads(line) for line in generate(f"prompts={name}", *keys)[0].split("\n")[:-1]]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_each_prompt_of_a_file_is_answered_as_if_alone():
    make_model()
    keys = ["tokens=8", "temperature=0.9", "system=a"]
    lines = {1: "the step", 3: 'a "café" 雪', 4: "the step"}
    alone = {text: generate(f"prompt={text}", *keys)[0][:-1] for text in set(lines.values())}
    contents = "{}\r\n \r\n{}\r\n{}".format(*lines.values()).encode("utf-16")
    ending = {"tokens": 8, "finish_reason": "length"}
    assert answers("a.txt", contents, *keys) == [
        {"line": line, "prompt": text, "completion": alone[text], **ending}
        for line, text in lines.items()
    ]


def test_a_file_of_records_is_answered_without_its_own_answers():
    tokenizer = make_model()
    chat = [
        {"role": role, "content": content}
        for role, content in [("user", "of"), ("assistant", "a"), ("user", "the\n\nstep")]
    ]
    records = [
        {"messages": chat},
        {"messages": [*chat, {"role": "assistant", "content": "falls"}]},
        {"prompt": "the\n\nstep", "completion": "12"},
        {"instruction": "the", "input": "step", "output": "雪"},
    ]
    long, short = (text_of(greedy(chat_ids(c, tokenizer), 8), tokenizer) for c in (chat, chat[2:]))
    made = answers("a.jsonl", jsonl(*records), "tokens=8")
    assert [
        (answer["prompt"], answer["completion"], answer.get("expected")) for answer in made
    ] == [
        (chat, long, None),
        (chat, long, "falls"),
        ("the\n\nstep", short, "12"),
        ("the\n\nstep", short, "雪"),
    ]


def test_a_record_may_be_a_prompt_alone():
    make_model()
    chat = [{"role": "user", "content": "the"}]
    records = jsonl({"id": 7, "prompt": "the"}, {"prompt": chat}, {"question": "the"})
    made = answers("a.jsonl", records, "tokens=8")
    made += answers("a.csv", "id,Ask\n7,the\n", "tokens=8", "data.prompt=ask")
    alone = generate("prompt=the", "tokens=8")[0][:-1]
    assert [answer["completion"] for answer in made] == [alone] * 4


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.txt", "the\n" + "z" * 99, "a.txt, line 2: the prompt has 1"),
        ("a.txt", "\n", "a.txt holds no prompts"),
        ("a.txt", "t\0h\0e\0", "a.txt starts with a NUL"),
        ("a.txt", jsonl({"text": "a"}, {"text": "b"}), "holds JSON"),
        ("a.jsonl", jsonl({"text": "a"}, {"text": " "}), "a.jsonl, line 2: the prompt is blank"),
    ],
)
def test_a_bad_prompt_is_named_before_any_is_answered(name, contents, message):
    make_model()
    Path(name).write_text(contents)
    out, err = generate(f"prompts={name}", status=2)
    assert not out
    assert message in err
