"""`gradatim tokenize` gives the ids of the tokenizers library, in each style that it supports."""

import json
import random
import subprocess

import pytest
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

TEXTS = {
    "prose": "It's late, isn't it? We'LL see; they've GONE.  Two  spaces,\ta tab, a trailing one. ",
    "code": "def f(x):\r\n    return x**2  # <b>\n\n\n\tif (a != b) { y[i] += 0x1F; }\n   \n",
    "digits": "1 22 333 4444 1234567890 3.14159 1,000,000 -7e-10 x86_64 ²³ ½ Ⅷ ٣٤٥ １２３４",
    "emoji": "🙂🙃 👩‍👩‍👧‍👦 🏳️‍🌈 👍🏽! 🇯🇵 ❤️x",
    "cjk": "漢字とかな、カタカナ。 中文分词，测试！ 한국어 \u1112\u1161\u11ab ภาษาไทย हिन्दी",
    "accents": "café cafe\u0301 A\u030a \u212b a\u0323\u0307 a\u0307\u0323 ﬁn \n\u0301 İ'ſ Ġ",
    "spaces": "a\u00a0b \u2003 c\u3000\u3000d \u180e e\u200b \x85 \u2028 \x0b\x0c\x1c f \x00\x04",
    "special": "<s>a</s> <s><s> </s><s> <s </ s> <s>\u0301 x \t<mask>  y<mask> <mask> cafe\u0301!",
    "long word": "ab" * 3000 + " " * 3000 + "\n" * 300 + "7" * 1000,
    "empty": "",
}

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
THE_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def byte_level(**options):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False, **options})


def split_by(pattern):
    split = pre_tokenizers.Split(Regex(pattern), behavior="isolated")
    return pre_tokenizers.Sequence([split, byte_level(use_regex=False)])


def train(pre_tokenizer, normalizer=None, all_bytes=True, **model_options):
    tokenizer = Tokenizer(models.BPE(**model_options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if all_bytes else [],
        show_progress=False,
    )
    texts = TEXTS.values() if all_bytes else [TEXTS["prose"], TEXTS["code"], TEXTS["digits"]]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["</s><s>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens(["café!"])
    return tokenizer


def gpt2():
    tokenizer = train(byte_level())
    tokenizer.post_processor = processors.ByteLevel()
    # As its own file is written: with no types where there was once no choice, and joined merges.
    file = json.loads(tokenizer.to_str())
    del file["model"]["type"], file["pre_tokenizer"]["use_regex"]
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    return json.dumps(file)


def smollm2():
    digits = pre_tokenizers.Digits(individual_digits=True)
    return train(pre_tokenizers.Sequence([digits, byte_level()]), all_bytes=False).to_str()


def qwen2():
    return train(split_by(rf"{WORDS}|\p{{N}}|{THE_REST}"), normalizers.NFC()).to_str()


def llama3():
    tokenizer = train(split_by(rf"{WORDS}|\p{{N}}{{1,3}}|{THE_REST}"), ignore_merges=True)
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    # Like its own, this vocabulary then has words that no merges reach.
    file = json.loads(tokenizer.to_str())
    del file["model"]["merges"][::5]
    return json.dumps(file)


def other_options():
    steps = [
        pre_tokenizers.Split(Regex(r"[,.]*"), behavior="isolated"),
        pre_tokenizers.Digits(),
        byte_level(add_prefix_space=True),
    ]
    options = {"all_bytes": False, "unk_token": "</s>", "fuse_unk": True}
    return train(pre_tokenizers.Sequence(steps), normalizers.NFKD(), **options).to_str()


@pytest.fixture(scope="module", params=[gpt2, smollm2, qwen2, llama3, other_options])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "tokenizer.json").write_text(request.param(), encoding="utf-8")
    return folder


def tokenize(folder, text):
    command = ["gradatim", "tokenize", f"model.name={folder}"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=False)


def assert_same_ids(folder, text):
    result = tokenize(folder, text)
    assert result.returncode == 0, result.stderr
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert json.loads(result.stdout) == reference.encode(text).ids


@pytest.mark.parametrize("kind", TEXTS)
def test_ids_match(folder, kind):
    assert_same_ids(folder, TEXTS[kind])


def test_ids_match_on_shuffled_scraps(folder):
    rng = random.Random(0)
    source = "".join(text[:200] for text in TEXTS.values())
    starts = rng.choices(range(len(source)), k=20_000)
    assert_same_ids(folder, "".join(source[at : at + rng.randint(1, 9)] for at in starts))


def test_ids_match_on_words_of_a_hundred_kilobytes(folder):
    rng = random.Random(0)
    alphabets = ["abet", "0123", "漢字とか", "a", "!?.,(", "\u0301\u0323\u0327", " ", " \t\n"]
    words = (rng.choices(letters, k=100_000 // len(letters[0].encode())) for letters in alphabets)
    assert_same_ids(folder, "<s>".join(map("".join, words)))


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (models.WordPiece({"[UNK]": 0}), "WordPiece"),
        (models.WordLevel({"a": 0}), "WordLevel"),
        (models.Unigram([("a", 0.0)]), "Unigram"),
        (models.BPE({"a": 0}, []), "Whitespace"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, model, named):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    result = tokenize(tmp_path, "a")
    assert result.returncode == 2
    assert f"is {named}" in result.stderr.decode()
