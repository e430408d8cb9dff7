"""Sequences hold the tokens that transformers gives, and learn the right ones."""

import json
import random
import subprocess

import pytest
from chat_templates import TEMPLATES
from test_tokenizer import TEXTS, THE_REST, WORDS, byte_level
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import PreTrainedTokenizerFast

IGNORED = -100
CHAT = [
    {"role": "system", "content": "Rules"},
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": "yes "},
    {"role": "user", "content": "cafe\u0301?"},
    {"role": "assistant", "content": "雪 <s> falls."},
]
SPLIT = pre_tokenizers.Split(Regex(rf"{WORDS}|\p{{N}}{{1,3}}|{THE_REST}"), "isolated")
PRE_TOKENIZERS = {
    "gpt2": byte_level(),
    "prefix space": byte_level(add_prefix_space=True),
    "llama3": pre_tokenizers.Sequence([SPLIT, byte_level(use_regex=False)]),
}


def save_tokenizer(folder, style="gpt2", template=None, added=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[style]
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<s>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([*TEXTS.values(), *["Say yes\n\n"] * 99], trainer)
    tokenizer.add_tokens(list(added))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|end|>", chat_template=template
    )
    wrapped.save_pretrained(folder)
    return wrapped


def sequences(folder, name, contents, length):
    (folder / name).write_text(contents, encoding="utf-8")
    output = subprocess.check_output(["print_sequences", folder, folder / name, str(length)])
    return [json.loads(line) for line in output.splitlines()]


def learned(tokenizer, labels):
    """The text of each stretch that is learned."""
    stretches = [[]]
    for label in labels:
        if label == IGNORED:
            stretches.append([])
        else:
            stretches[-1].append(label)
    return [tokenizer.decode(stretch) for stretch in stretches if stretch]


REPLIES = {
    "chatml": ["yes <|end|>", "雪 <s> falls.<|end|>"],
    "reasoning": ["yes <|end|>", "<think>\n\n</think>\n\n雪 <s> falls.<|end|>"],
    "headers": ["yes<|end|>", "雪 <s> falls.<|end|>"],
    # It moves the system message, so no generation prompt shows that the space is the model's.
    "instructions": [" yes<|end|>", "雪 <s> falls.<|end|>"],
    "turns": ["yes<|end|>", "雪 <s> falls.<|end|>"],
    "lines": ["yes <|end|>", "雪 <s> falls.<|end|>"],
    "closed": ["yes <|end|>", "雪 <s> falls.<|end|>"],
}


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_chat_learns_its_replies(tmp_path, family):
    tokenizer = save_tokenizer(tmp_path, template=TEMPLATES[family])
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": CHAT}), 512)
    assert tokens == tokenizer.apply_chat_template(CHAT, return_dict=False)
    assert learned(tokenizer, labels) == REPLIES[family]


def test_a_reply_of_weight_0_is_context(tmp_path):
    tokenizer = save_tokenizer(tmp_path, template=TEMPLATES["chatml"])
    chat = [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]]
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": chat}), 512)
    assert tokens == tokenizer.apply_chat_template(chat, return_dict=False)
    assert learned(tokenizer, labels) == REPLIES["chatml"][1:]


def test_other_fields_reach_the_template(tmp_path):
    template = "{{ 'Quick.' if enable_thinking is false }}" + TEMPLATES["reasoning"]
    tokenizer = save_tokenizer(tmp_path, template=template)
    chat = [*CHAT[:2], CHAT[2] | {"reasoning": "Why not?"}]
    record = {"system": "Rules", "messages": chat[1:]}
    for variables in ({}, {"enable_thinking": False}):
        line = json.dumps(record | {"chat_template_kwargs": variables})
        [(tokens, labels)] = sequences(tmp_path, "a.jsonl", line, 512)
        assert tokens == tokenizer.apply_chat_template(chat, return_dict=False, **variables)
        if not variables:
            assert learned(tokenizer, labels) == ["<think>\nWhy not?\n</think>\n\nyes <|end|>"]


def thoughtful_chat(*replies):
    turns = [{"role": "assistant", "content": reply} for reply in replies]
    return [message for turn in turns for message in ({"role": "user", "content": "hi"}, turn)]


@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_thoughts_that_the_template_removes_are_learned_in_the_last_reply(tmp_path, opening):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}U:{{ m.content }}{% else %}"
        "A:{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}A:" + opening + "{% endif %}"
    )
    tokenizer = save_tokenizer(tmp_path, template=template)
    reply = "<think>\nSix sevens.</think>42"
    chat = thoughtful_chat("one", "<think>Hm.</think>two", reply)
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": chat}), 512)
    prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True, tokenize=False)
    rest = reply.removeprefix(opening) + "<|end|>"
    assert tokenizer.decode(tokens) == prompt + rest
    assert learned(tokenizer, labels) == ["one<|end|>", rest]


def test_thoughts_that_the_template_keeps_are_laid_out_as_it_likes(tmp_path):
    tokenizer = save_tokenizer(tmp_path, template=TEMPLATES["reasoning"])
    chat = thoughtful_chat("<think>Hm.</think>one", "<think>So.</think>two")
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": chat}), 512)
    assert tokens == tokenizer.apply_chat_template(chat, return_dict=False)
    assert learned(tokenizer, labels) == ["<think>\nSo.\n</think>\n\ntwo<|end|>"]


def test_a_template_with_no_end_marker_learns_what_closes_a_reply(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content|trim }}\n\n{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )
    tokenizer = save_tokenizer(tmp_path, template=template)
    [(_, labels)] = sequences(tmp_path, "a.jsonl", json.dumps({"messages": CHAT}), 512)
    assert learned(tokenizer, labels) == [" yes\n\n", " 雪 <s> falls.\n\n"]


@pytest.mark.parametrize(
    ("prompt", "completion", "expected"),
    [("Say", " yes", " yes"), ("Say ", "yes", " yes"), ("Say\n\n", "yes", "yes")],
)
def test_a_token_is_learned_if_it_holds_any_of_the_completion(
    tmp_path, prompt, completion, expected
):
    tokenizer = save_tokenizer(tmp_path)
    record = json.dumps({"prompt": prompt, "completion": completion})
    [(tokens, labels)] = sequences(tmp_path, "a.jsonl", record, 512)
    assert tokens == tokenizer(prompt + completion + "<|end|>").input_ids
    assert learned(tokenizer, labels) == [expected + "<|end|>"]


@pytest.mark.parametrize("style", PRE_TOKENIZERS)
@pytest.mark.parametrize(
    "words",
    [
        ["we've ", "1234567", " ", "\n", "\n\n", "cafe\u0301", "漢字。", "ab"],
        ["one two ", "one two ", "one two ", "<|end|>", "stop  "],
        ["漢字", "かな", "。"],
    ],
    ids=["prose", "added tokens", "no spaces"],
)
def test_plain_text_is_tokenized_as_if_whole(tmp_path, style, words):
    added = [AddedToken("one two one"), AddedToken("stop", rstrip=True)]
    tokenizer = save_tokenizer(tmp_path, style, added=added)
    # Long enough to be read in three pieces.
    text = "".join(random.Random(0).choices(words, k=130_000))
    expected = tokenizer(text).input_ids
    assert sequences(tmp_path, "a.txt", text, len(expected)) == [[expected, expected]]
