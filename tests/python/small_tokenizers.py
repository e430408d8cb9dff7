"""A small tokenizer of each kind, in files laid out as the model's makers publish theirs.

Each function saves one in a folder, with a chat template whose replies end in `eos_token`. Every id
is below VOCABULARY. AutoTokenizer picks a class by the folder's config.json too, so save the model
there before loading the tokenizer.
"""

import json
from pathlib import Path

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

VOCABULARY = 400
SPACE = "▁"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
# It has no line end and no 雪, which therefore fall back to bytes.
CORPUS = [
    "the step of a slope falls 12 times.",
    "a café of the slope, the step of the café",
    "It's    late, isn't it? a a a a a a a a",
    "user assistant system model 2024 <b>x</b>",
]

UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def trained(pre_tokenizer, special, alphabet=(), corpus=CORPUS, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 10,
        special_tokens=special,
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def start_with(tokenizer, bos):
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def sentencepiece(special, bos, across_words=False, strips=True):
    """It has no normalizer or pre-tokenizer yet."""
    words = pre_tokenizers.Split(Regex(f"{SPACE}+[^{SPACE}]*"), "isolated")
    corpus = [SPACE + line.replace(" ", SPACE) for line in CORPUS]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = trained(None if across_words else words, special + BYTES, corpus=corpus, **options)
    file = json.loads(tokenizer.to_str())
    file |= {"pre_tokenizer": None, "added_tokens": file["added_tokens"][: len(special)]}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)] if strips else steps)
    start_with(tokenizer, bos)
    return tokenizer


def prepending(special):
    """The older way, in which the normalizer puts a space before the text."""
    tokenizer = sentencepiece(special, "<s>")
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
    )
    return tokenizer


def byte_level(pattern, special, behavior="isolated", invert=False, **options):
    steps = [
        pre_tokenizers.Split(Regex(pattern), behavior, invert),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = trained(pre_tokenizers.Sequence(steps), special, alphabet, **options)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def turns(opening, closing, start=""):
    """A chat template that puts `opening`, with the role for ROLE, before each message."""
    return (
        f"{start}{{% for m in messages %}}{opening.replace('ROLE', '{{ m.role }}')}"
        f"{{{{ m.content }}}}{closing}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{opening.replace('ROLE', 'assistant')}{{% endif %}}"
    )


CHAT_ML = turns("<|im_start|>ROLE\n", "<|im_end|>\n")
# A reply's first token takes in the space after [/INST].
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "{{ ' ' + m.content + eos_token }}{% else %}[INST] {{ m.content }}[/INST]"
    "{% endif %}{% endfor %}"
)
LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def save(folder, tokenizer, tokenizer_class, chat_template, **settings):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    added = {token.pop("id"): token for token in json.loads(tokenizer.to_str())["added_tokens"]}
    config = {
        "tokenizer_class": tokenizer_class,
        "added_tokens_decoder": added,
        "chat_template": chat_template,
        "clean_up_tokenization_spaces": False,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config | settings))


def save_llama2(folder, **settings):
    tokenizer = prepending(["<unk>", "<s>", "</s>"])
    save(folder, tokenizer, "LlamaTokenizer", INSTRUCTIONS, **(LLAMA_TOKENS | settings))


def save_mistral(folder):
    tokenizer = sentencepiece(["<unk>", "<s>", "</s>", "[INST]", "[/INST]"], "<s>")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    save(folder, tokenizer, "LlamaTokenizer", INSTRUCTIONS, legacy=False, **LLAMA_TOKENS)


def save_tekken(folder):
    words = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"
    pattern = rf"{words}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{BLANKS}"
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    tokenizer = byte_level(pattern, special, ignore_merges=True)
    start_with(tokenizer, "<s>")
    save(folder, tokenizer, "PreTrainedTokenizerFast", INSTRUCTIONS, **LLAMA_TOKENS)


def swallowing_blanks(*spellings):
    return [AddedToken(token, rstrip=True, normalized=False) for token in spellings]


def save_phi3(folder):
    tokenizer = prepending(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("$A")
    tokenizer.add_special_tokens(
        swallowing_blanks("<|assistant|>", "<|system|>", "<|end|>", "<|user|>")
    )
    tokens = LLAMA_TOKENS | {"eos_token": "<|end|>"}
    template = turns("<|ROLE|>\n", "<|end|>\n")
    save(folder, tokenizer, "LlamaTokenizer", template, legacy=False, **tokens)


def save_phi4(folder):
    words = f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    pattern = rf"{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{BLANKS}"
    tokenizer = byte_level(pattern, ["<|endoftext|>"], "removed", invert=True)
    tokenizer.add_special_tokens(
        swallowing_blanks("<|assistant|>", "<|system|>", "<|end|>", "<|user|>")
    )
    template = turns("<|ROLE|>", "<|end|>")
    save(folder, tokenizer, "GPT2Tokenizer", template, eos_token="<|end|>")


def save_gemma3(folder):
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<start_of_turn>", "<end_of_turn>"]
    tokenizer = sentencepiece(special, "<bos>", across_words=True, strips=False)
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    ordinary = ["\n", "\n\n", SPACE * 2, "<b>", "<unused1>", "<unused10>"]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ordinary])
    tokenizer.add_special_tokens(["<image_soft_token>"])
    template = turns("<start_of_turn>ROLE\n", "<end_of_turn>\n", start="{{ bos_token }}")
    settings = {
        "eos_token": "<end_of_turn>",
        "extra_special_tokens": {"image_token": "<image_soft_token>"},
    }
    save(folder, tokenizer, "GemmaTokenizer", template, **settings)


def save_smollm3(folder):
    words = rf"{CONTRACTION}|{LEAD}\p{{L}}+"
    pattern = rf"{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{BLANKS}"
    tokenizer = byte_level(pattern, ["<|im_end|>", "<|im_start|>"], ignore_merges=True)
    save(folder, tokenizer, "PreTrainedTokenizerFast", CHAT_ML, eos_token="<|im_end|>")


def save_qwen3_5(folder):
    words = rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+"
    pattern = rf"{words}|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{BLANKS}"
    tokenizer = byte_level(pattern, ["<|endoftext|>", "<|im_end|>", "<|im_start|>"])
    tokenizer.normalizer = normalizers.NFC()
    save(folder, tokenizer, "Qwen3_5Tokenizer", CHAT_ML, eos_token="<|im_end|>")


# Each with the model_type that it is published with.
KINDS = {
    "llama2": (save_llama2, "llama"),
    "mistral": (save_mistral, "mistral"),
    "tekken": (save_tekken, "mistral"),
    "phi3": (save_phi3, "phi3"),
    "phi4": (save_phi4, "phi3"),
    "gemma3": (save_gemma3, "gemma3_text"),
    "smollm3": (save_smollm3, "smollm3"),
    "qwen3_5": (save_qwen3_5, "qwen3_5_text"),
}
