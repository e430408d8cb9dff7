"""Each family's tokenizer gives AutoTokenizer's ids, for whole texts, long files and chats."""

import json
import random

import pytest
import small_tokenizers
from command_line import gradatim
from test_data import IGNORED, learned, sequences
from test_tokenizer import TEXTS
from tokenizers import AddedToken, Tokenizer, pre_tokenizers
from transformers import AutoTokenizer

CHAT = [
    {"role": "user", "content": "the step"},
    {"role": "assistant", "content": "a slope falls"},
    {"role": "user", "content": " café?\n"},
    {"role": "assistant", "content": "雪 of\n\nthe 12."},
]


def scraps(count, more=()):
    rng = random.Random(0)
    source = "".join(text[:100] for text in [*TEXTS.values(), *small_tokenizers.CORPUS * 5])
    pieces = [source[at : at + rng.randint(1, 9)] for at in range(len(source))]
    return "".join(rng.choices([*pieces, "▁", "<0x41>", *list(more) * 10], k=count))


def save(folder, kind, **settings):
    saver, model_type = small_tokenizers.KINDS[kind]
    saver(folder, **settings)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return AutoTokenizer.from_pretrained(folder)


def ids(folder, text):
    return json.loads(gradatim("tokenize", f"model.name={folder}", stdin=text.encode())[0])


def assert_same_ids(folder, encode, added):
    for start in ("", " ", "<s>"):
        text = start + "the " + scraps(2000, added)
        assert ids(folder, text) == encode(text)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in small_tokenizers.KINDS),
        ("llama2", {"legacy": True}),
        ("llama2", {"add_prefix_space": False}),
    ],
)
def test_ids_equal_those_of_transformers(tmp_path, kind, settings):
    tokenizer = save(tmp_path, kind, **settings)
    assert len(tokenizer) <= small_tokenizers.VOCABULARY
    assert_same_ids(tmp_path, tokenizer.encode, tokenizer.get_added_vocab())


@pytest.mark.parametrize(
    ("pre_tokenizer", "options"),
    [
        (None, {"ignore_merges": True}),
        (pre_tokenizers.Metaspace(), {"fuse_unk": False}),
        (pre_tokenizers.Split("t", "merged_with_next"), {"unk_token": None}),
        (
            pre_tokenizers.Sequence(
                [
                    pre_tokenizers.Split(".", "merged_with_previous"),
                    pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
                ]
            ),
            {},
        ),
    ],
)
def test_other_stages_follow_the_tokenizers_library(tmp_path, pre_tokenizer, options):
    tokenizer = small_tokenizers.prepending(["<unk>", "<s>"])
    if isinstance(pre_tokenizer, pre_tokenizers.Metaspace | pre_tokenizers.Sequence):
        tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_tokens([AddedToken("late", normalized=True)])
    file = json.loads(tokenizer.to_str())
    file["model"] |= options
    # Characters that start with this byte are then unknown.
    file["model"]["vocab"]["none"] = file["model"]["vocab"].pop("<0xE2>")
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    reference = Tokenizer.from_str(json.dumps(file))
    assert_same_ids(tmp_path, lambda text: reference.encode(text).ids, ["<s>", " late"])


@pytest.mark.parametrize("kind", ["llama2", "phi3", "gemma3"])
def test_a_long_file_is_tokenized_as_if_whole(tmp_path, kind):
    tokenizer = save(tmp_path, kind)
    # The first place to cut, at 256 KiB, lies in a run whose tokens depend on where it began.
    text = ("the slope, " * 23_500 + "a " * 4001 + "café,falls\n" * 8000).ljust(400_000, ".")
    expected = tokenizer.encode(text)
    assert sequences(tmp_path, "a.txt", text, len(expected))[0][0] == expected


@pytest.mark.parametrize("kind", small_tokenizers.KINDS)
def test_a_chat_has_the_tokens_of_transformers_and_its_replies_are_learned(tmp_path, kind):
    tokenizer = save(tmp_path, kind)
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": CHAT}), 256)
    assert tokens == tokenizer.apply_chat_template(CHAT)["input_ids"]
    replies = [message["content"] + tokenizer.eos_token for message in CHAT[1::2]]
    assert [text.lstrip(" ") for text in learned(tokenizer, labels)] == replies
    # The model must make every token after the prompt, even a space that the text does not have.
    prompt = tokenizer.apply_chat_template(CHAT[:3], add_generation_prompt=True)["input_ids"]
    assert tokens[: len(prompt)] == prompt
    assert labels[len(prompt) - 1 : len(prompt) + 1] == [IGNORED, tokens[len(prompt)]]


@pytest.mark.parametrize("kind", ["llama2", "phi3", "gemma3"])
def test_a_completion_is_learned_from_the_token_that_it_starts_in(tmp_path, kind):
    tokenizer = save(tmp_path, kind)
    record = {"prompt": "雪\nfalls. ", "completion": "step 雪"}
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps(record), 64)
    assert tokens == [*tokenizer.encode("".join(record.values())), tokenizer.eos_token_id]
    [text] = learned(tokenizer, labels)
    assert text.lstrip(" ") == "step 雪" + tokenizer.eos_token
