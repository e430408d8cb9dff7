"""The files beside tokenizer.json change the tokens as they do for transformers' AutoTokenizer."""

import json
import os
import random
from pathlib import Path

import pytest
import small_tokenizers
import transformers
from command_line import gradatim, refusal
from packaging.version import Version
from test_chat_template import CHATS, render
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

# Beside an `extra_special_tokens` that is empty or a dict. Later versions keep them, as 4 did.
DROPS_ADDITIONAL = Version(transformers.__version__) < Version("5.27")
SPELLINGS = ["<s>", "</s>", "<a>", "<b>", "<c>", "<é>", "s>", " x", "<|endoftext|>", "<|padding|>"]
PLAIN = "Hello x\n\n1. It'S 2024 cafe\u0301 <e\u0301> "
TEXT = PLAIN + "".join(f"a{token}b  {token} x" for token in SPELLINGS)
NAMES = ["bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "eot_token", "a_token"]
TEMPLATE = "".join(f"{{{{ {name}|default('none') }}}};" for name in NAMES)
SIZES = {"vocab_size": 400, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer_file():
    """Each of its stages differs from those that the classes put in their place."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([PLAIN, "\n\n", "\n\n", "2024", "2024", "It'S"], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(False)]
    )
    tokenizer.add_special_tokens([AddedToken("</s>", lstrip=True)])
    tokenizer.add_tokens([AddedToken("<a>", rstrip=True)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return json.loads(tokenizer.to_str())


FILE = tokenizer_file()
NEXT_ID = FILE["added_tokens"][-1]["id"] + 1


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def save(kind="llama", folder="model", **files):
    """`files` are by their names without ".json"."""
    folder = Path(folder)
    folder.mkdir()
    sizes = SIZES if kind == "gpt2" else SIZES | {"intermediate_size": 8, "num_key_value_heads": 2}
    files["config"] = {"model_type": kind, **sizes, **files.get("config", {})}
    for name, contents in {"tokenizer": FILE, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def ours(folder):
    ids, _ = gradatim("tokenize", f"model.name={folder}", stdin=TEXT.encode())
    return json.loads(ids), render([(folder, CHATS[0], False)])[0]


def theirs(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer(TEXT).input_ids, {
        "text": tokenizer.apply_chat_template(CHATS[0], tokenize=False)
    }


def decoder(*more):
    entries = [*FILE["added_tokens"], *({"id": NEXT_ID + i, **t} for i, t in enumerate(more))]
    return {entry["id"]: {k: v for k, v in entry.items() if k != "id"} for entry in entries}


CASES = {
    "GPT-2's defaults": {"kind": "gpt2"},
    "a stated class": {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer"}},
    "a class in config.json": {"config": {"tokenizer_class": "GPTNeoXTokenizerFast"}},
    "an overruled class": {
        "kind": "qwen2",
        "tokenizer_config": {"tokenizer_class": "LlamaTokenizerFast"},
    },
    "own names": {"tokenizer_config": {"eot_token": "<c>", "a_token": "<b>"}},
    "the map wins in old folders": {
        "tokenizer_config": {"eos_token": "<s>"},
        "special_tokens_map": {"eos_token": "</s>"},
    },
    "added_tokens_decoder": {
        "tokenizer_config": {"added_tokens_decoder": decoder({"content": "<b>"})}
    },
    "added_tokens.json": {"added_tokens": {"<b>": NEXT_ID}},
    "add_prefix_space": {"kind": "gpt2", "tokenizer_config": {"add_prefix_space": True}},
    "split_special_tokens": {"tokenizer_config": {"split_special_tokens": True}},
    "add_eos_token": {"tokenizer_config": {"eos_token": "</s>", "add_eos_token": True}},
}


@pytest.mark.parametrize("case", CASES)
def test_tokens_equal_those_of_transformers(case):
    folder = save(**CASES[case])
    assert ours(folder) == theirs(folder)


def sentencepiece_file():
    """It has the ids and the added tokens of FILE."""
    file = json.loads(small_tokenizers.prepending(["<s>", "<unk>"]).to_str())
    merges = [["▁", "▁"], ["▁", "x"], ["▁", "a"], ["b", "▁"], ["l", "l"]]
    pieces = [*map("".join, merges), *"▁xablHeo1.It'S204cf<>s/|dnpg"]
    tokens = ["<s>", "<unk>", *small_tokenizers.BYTES, *pieces][: len(FILE["model"]["vocab"])]
    file["model"] |= {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}
    return file | {"added_tokens": FILE["added_tokens"]}


# A tokenizer.json, with the classes and the architectures that can read it.
STYLES = [
    (
        FILE,
        ["GPT2TokenizerFast", "GPTNeoXTokenizer", "Qwen2Tokenizer", "Qwen3_5Tokenizer"],
        ["qwen2", "qwen3", "qwen3_5_text", "gpt2"],
    ),
    (sentencepiece_file(), ["LlamaTokenizerFast", "GemmaTokenizer"], ["llama", "gemma3_text"]),
]


def random_files(rng):
    def some(**choices):
        chosen = [key for key in choices if rng.random() < 0.3]
        return {key: choices[key] for key in rng.sample(chosen, len(chosen))}

    def flags(*names):
        return some(**{name: rng.random() < 0.5 for name in names})

    def spellings():
        return rng.sample(SPELLINGS, rng.randint(0, 3))

    def described(**more):
        return {"content": rng.choice(SPELLINGS), **flags("lstrip", "rstrip", "normalized"), **more}

    def named(**more):
        return {name: rng.choice([*spellings(), described(**more), None]) for name in NAMES}

    def extra():
        return rng.choice([spellings(), dict(zip(NAMES[::-1], spellings(), strict=False))])

    added = decoder(*(described(**flags("special")) for _ in range(rng.randint(0, 3))))
    file, classes, kinds = rng.choice(STYLES)
    settings = some(
        **named(**{"__type": "AddedToken"}),
        added_tokens_decoder={i: token for i, token in added.items() if rng.random() < 0.8},
        additional_special_tokens=spellings(),
        extra_special_tokens=extra(),
    )
    if rng.random() < 0.6:
        settings["tokenizer_class"] = rng.choice([*classes, "PreTrainedTokenizerFast"])
    given = settings.get("extra_special_tokens", ["none"])
    if DROPS_ADDITIONAL and (not given or isinstance(given, dict)):
        settings.pop("additional_special_tokens", None)
    padding = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 0, "pad_type_id": 0}
    return {
        "kind": rng.choice(["llama", "mistral", "phi3", *kinds]),
        "tokenizer": file | some(padding=padding | {"pad_token": "<c>"}, post_processor=None),
        "tokenizer_config": settings
        | flags(
            "add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens", "legacy"
        ),
        "special_tokens_map": some(
            **named(), additional_special_tokens=spellings(), extra_special_tokens=extra()
        ),
        **some(added_tokens={token: NEXT_ID + i for i, token in enumerate(spellings())}),
    }


def test_tokens_equal_those_of_transformers_for_random_settings():
    for seed in range(int(os.environ.get("GRADATIM_FUZZ_COUNT", "30"))):
        files = random_files(random.Random(seed))
        folder = save(folder=str(seed), **files)
        assert ours(folder) == theirs(folder), (seed, files | {"tokenizer": "..."})


@pytest.mark.parametrize("extra", [{}, []])
def test_empty_extra_tokens_do_not_hide_the_additional_ones(extra):
    additional = {"additional_special_tokens": ["<c>", "s>"]}
    both = save(folder="both", tokenizer_config=additional | {"extra_special_tokens": extra})
    assert ours(both) == theirs(save(tokenizer_config=additional)) != theirs(save(folder="none"))


@pytest.mark.parametrize("keys", [[], ["lora.rank=2"]])
@pytest.mark.parametrize("case", ["GPT-2's defaults", "an overruled class", "added_tokens.json"])
def test_a_saved_model_tokenizes_as_its_base_did(case, keys):
    folder = save(**CASES[case])
    Path("text.txt").write_text(PLAIN)
    gradatim("train", "model.name=model", "data.train=text.txt", "data.length=4", *keys)
    assert ours("output/model") == theirs("output/model") == theirs(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer_class", "T5Tokenizer"),
        ("tokenizer_class", "LlamaTokenizerFast"),
        ("auto_map", {"AutoTokenizer": ["own.Tokenizer", None]}),
        ("fast_tokenizer_files", ["tokenizer.4.0.json"]),
        ("fix_mistral_regex", True),
        ("add_prefix_space", "yes"),
        ("eos_token", 2),
        ("additional_special_tokens", "<b>"),
        ("added_tokens_decoder", {"first": {"content": "<b>"}}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(key, value):
    save(tokenizer_config={key: value})
    assert f"tokenizer_config.json: {key} " in refusal("tokenize", "model.name=model")
