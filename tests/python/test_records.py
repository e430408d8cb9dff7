"""A record means the same in every format that data sets keep it in."""

import copy
import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_templates import TEMPLATES, TOOL_TEMPLATES
from small_tokenizers import KINDS
from test_data import IGNORED, learned, save_tokenizer, sequences
from transformers import AutoTokenizer


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments, name="weather"):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def read(folder, *records):
    return sequences(folder, "a.jsonl", "\n".join(map(json.dumps, records)), 2048)


def refusal(folder, record):
    (folder / "a.json").write_text(json.dumps(record))
    command = ["print_sequences", folder, folder / "a.json", "2048"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert "a.json, line 1: " in process.stderr
    return process.stderr


# Its keys are not sorted, and Python spells its values otherwise than JSON does.
ARGUMENTS = {"zone": "Zoë's", "days": 2.0, "all": None}
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"zone": {}}}}
TOOLS = [{"type": "function", "function": WEATHER}]
TOOL_CHAT = [
    says("user", "Warm?"),
    says("assistant", "", tool_calls=[call(ARGUMENTS)]),
    says("tool", "20C"),
    says("assistant", "Yes."),
    says("user", "Thanks"),
    says("assistant", "Bye."),
]
SPELLED = json.dumps(ARGUMENTS, ensure_ascii=False)
LEARNED_WITH_TOOLS = {
    "tags": [f"<call>weather{SPELLED}</call><|end|>", "Yes.<|end|>", "Bye.<|end|>"],
    "moving": [
        f'<s>[{{"name": "weather", "arguments": {SPELLED}}}]<|end|>',
        "Yes.<|end|>",
        "Bye.<|end|>",
    ],
    "macros": [" to weather(all:None;days:2.0;zone:Zoë's;)<s>", ":Yes.<|end|>", ":Bye.<|end|>"],
    "strings": [f"weather{SPELLED}<|end|>", "Yes.<|end|>", "Bye.<|end|>"],
}


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    return folder, save_tokenizer(folder, template=TOOL_TEMPLATES["tags"])


@pytest.mark.parametrize("family", TOOL_TEMPLATES)
def test_calls_are_learned_and_their_results_are_context(tmp_path, family):
    tokenizer = save_tokenizer(tmp_path, template=TOOL_TEMPLATES[family])
    chat = copy.deepcopy(TOOL_CHAT)
    if family == "strings":
        chat[1] = says("assistant", None, tool_calls=[call(SPELLED)])
    whole, ending_in_a_call = read(
        tmp_path, *({"messages": TOOL_CHAT[:size], "tools": TOOLS} for size in (6, 2))
    )
    for (tokens, labels), size, replies in ((whole, 6, 3), (ending_in_a_call, 2, 1)):
        assert tokens == tokenizer.apply_chat_template(chat[:size], TOOLS, return_dict=False)
        assert learned(tokenizer, labels) == LEARNED_WITH_TOOLS[family][:replies]


def test_every_format_of_tools_reads_alike(tagged):
    def with_call(**fields):
        return [TOOL_CHAT[0], {"role": "assistant", **fields}, *TOOL_CHAT[2:]]

    bare = {"name": "weather", "arguments": ARGUMENTS}
    speakers = ["human", "function_call", "observation", "gpt", "human", "gpt"]
    values = [m["content"] or json.dumps(bare) for m in TOOL_CHAT]
    padded = with_call(content=None, tool_calls=[call(SPELLED) | {"id": None}])
    records = [
        {"messages": TOOL_CHAT, "tools": TOOLS},
        {"messages": with_call(tool_calls=[call(json.dumps(ARGUMENTS))]), "tools": TOOLS},
        {"messages": [{"tool_calls": None, **m} for m in padded], "tools": json.dumps(TOOLS)},
        {"messages": with_call(tool_calls=json.dumps([call(ARGUMENTS)])), "tools": TOOLS},
        {"messages": json.dumps(TOOL_CHAT), "tools": [json.dumps(tool) for tool in TOOLS]},
        {"messages": with_call(function_call=bare), "functions": [WEATHER]},
        {"prompt": TOOL_CHAT[:1], "completion": TOOL_CHAT[1:], "tools": TOOLS},
        {
            "conversations": [
                {"from": speaker, "value": value}
                for speaker, value in zip(speakers, values, strict=True)
            ],
            "tools": json.dumps([WEATHER]),
        },
    ]
    found = read(tagged[0], *records)
    assert found == found[:1] * len(records)


def test_parquet_pads_messages_and_arguments_with_nulls_that_mean_nothing(tagged):
    folder, _ = tagged
    records = [
        {
            "messages": [TOOL_CHAT[0], {"role": "assistant", "tool_calls": [call(arguments)]}],
            "tools": json.dumps(TOOLS),
        }
        for arguments in ({"zone": "a"}, {"days": 2})
    ] + [{"messages": TOOL_CHAT[4:], "tools": None}]
    pq.write_table(pa.Table.from_pylist(records), folder / "a.parquet")
    output = subprocess.check_output(["print_sequences", folder, folder / "a.parquet", "2048"])
    assert [json.loads(line) for line in output.splitlines()] == read(folder, *records)


def test_every_format_of_an_exchange_reads_alike(tagged):
    folder, tokenizer = tagged
    chat = [says("system", "Rules"), says("user", "When?\n\nIn 1999."), says("assistant", "1999")]
    shared = [{"from": "human", "value": chat[1]["content"]}, {"from": "gpt", "value": "1999"}]
    plain = [
        {"conversations": shared, "id": 1},
        {
            "messages": [
                says("user", parts("When?\n\n", "In 1999.")),
                says("assistant", parts("1999")),
            ]
        },
        {"messages": [chat[1], chat[2] | {"tool_calls": []}], "tools": []},
        {"messages": chat[1:], "tools": "[]", "system": None},
        {"question": chat[1]["content"], "answer": 1999},
        {"input": chat[1]["content"], "output": "1999"},
        {"instruction": "When?", "context": "In 1999.", "response": "1999", "category": "qa"},
        {"instruction": "When?", "context": "In 1999.", "output": "1999"},
        {"prompt": chat[1]["content"], "context": "In 1999.", "response": "1999"},
    ]
    ruled = [
        {"messages": [says("developer", "Rules"), *chat[1:]]},
        {"conversations": shared, "system": "Rules"},
        {"system_prompt": "Rules", "question": chat[1]["content"], "response": "1999"},
    ]
    for records, messages in ((plain, chat[1:]), (ruled, chat)):
        expected = tokenizer.apply_chat_template(messages, return_dict=False)
        found = [(t, learned(tokenizer, labels)) for t, labels in read(folder, *records)]
        assert found == [(expected, ["1999<|end|>"])] * len(records)


def test_a_template_that_knows_parts_and_developers_gets_them(tmp_path):
    template = (
        "{% for m in messages %}{{ 'Dev' if m.role == 'developer' else m.role }}:"
        "{{ m.content if m.content is string else m.content|join('+', 'text') }}<|end|>{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )
    tokenizer = save_tokenizer(tmp_path, template=template)
    chat = [
        says("developer", "a"),
        says("user", parts("b", "c")),
        says("assistant", parts("d", "e")),
    ]
    [(tokens, labels)] = read(tmp_path, {"messages": chat})
    assert tokens == tokenizer.apply_chat_template(chat, return_dict=False)
    assert learned(tokenizer, labels) == ["d+e<|end|>"]


@pytest.mark.parametrize("in_files", [True, False])
def test_a_chat_with_tools_gets_the_template_for_tools(tmp_path, in_files):
    templates = {"default": TEMPLATES["closed"], "tool_use": TOOL_TEMPLATES["tags"]}
    tokenizer = save_tokenizer(tmp_path / "unused", template=templates)
    tokenizer.save_pretrained(tmp_path, save_jinja_files=in_files)
    records = [{"messages": TOOL_CHAT, "tools": TOOLS}, {"messages": TOOL_CHAT[4:], "tools": None}]
    assert [tokens for tokens, _ in read(tmp_path, *records)] == [
        tokenizer.apply_chat_template(r["messages"], r["tools"], return_dict=False) for r in records
    ]


def test_calls_that_the_template_would_drop_are_refused(tmp_path):
    save_tokenizer(tmp_path, template=TEMPLATES["closed"])
    assert "does not print tool call 1 of message 2" in refusal(tmp_path, {"messages": TOOL_CHAT})
    (tmp_path / "chat_template.jinja").write_text(TOOL_TEMPLATES["macros"])
    chat = [TOOL_CHAT[0], says("assistant", None, tool_calls=[call({}), call({})])]
    assert "call 2 of message 2; give each call a message" in refusal(tmp_path, {"messages": chat})


def calling(function):
    return {"messages": [TOOL_CHAT[0], {"role": "assistant", "tool_calls": [function]}]}


REFUSED = {
    "is of the type 'image_url', but only text": {
        "messages": [says("user", [*parts("a"), {"type": "image_url", "image_url": {}}])]
    },
    "has 'image', but only text": {"messages": [says("user", [{"image": "a.png", "text": None}])]},
    "'arguments' is a string that is not valid JSON": calling(call("{'a': 1}")),
    "the 'arguments' of a call must be an object": calling(call("Paris")),
    "has 'args'; rename": calling({"name": "f", "args": {"a": 1}}),
    "has no 'name'": calling({"function": {"arguments": {}}}),
    "holds a huge integer": calling(call({"n": 10**30})),
    "only the assistant's may": {"messages": [says("user", "a", tool_calls=[call({})])]},
    "give data.prompt=prompt data.completion=chosen": {
        "prompt": "a",
        "chosen": "b",
        "rejected": "",
    },
    "give data.messages=chosen": {"prompt": "a", "chosen": TOOL_CHAT, "rejected": []},
    "'answer' is beside 'solution'": {"problem": "a", "solution": "b", "answer": "c"},
    "'choices' is not supported": {"question": "a", "choices": ["b", "c"], "answer": 1},
    "orient='records', lines=True": {"prompt": {"0": "a"}, "completion": {"0": "b"}},
    "more than 16384 fields": {"text": "a", "b": {f"{i:x}": 0 for i in range(16385)}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_learned_is_refused_with_its_cause(tagged, cause):
    assert cause in refusal(tagged[0], REFUSED[cause])


@pytest.mark.parametrize("kind", KINDS)
def test_masks_follow_the_offsets_of_transformers(tmp_path, kind):
    """Tokenizers add spaces, swallow them and compose accents, so tokens do not spell the text."""
    save, model_type = KINDS[kind]
    save(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    pairs = [("the step", "雪 falls"), ("a\n", "the slope"), ("cafe\u0301", "12 times.")]
    chats = [
        [says(*turn) for pair in some for turn in zip(("user", "assistant"), pair, strict=True)]
        for some in (pairs[:2], pairs)
    ]
    found = read(tmp_path, *({"messages": chat} for chat in chats))
    for chat, (tokens, labels) in zip(chats, found, strict=True):
        text = tokenizer.apply_chat_template(chat, tokenize=False)
        encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        assert tokens == encoding.input_ids
        expected = [IGNORED] * len(tokens)
        for i in range(1, len(chat), 2):
            prompt = tokenizer.apply_chat_template(
                chat[:i], tokenize=False, add_generation_prompt=True
            )
            end = text.index(tokenizer.eos_token, len(prompt))
            for at, (start, stop) in enumerate(encoding.offset_mapping):
                if stop > len(prompt) and start <= end:
                    expected[at] = tokens[at]
        assert labels == expected


def test_reasoning_is_learned_though_the_generation_prompt_closes_it(tmp_path):
    template = (
        "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
        "({{ m.reasoning_content }}){% endif %}{{ m.content }}<|end|>{% endfor %}"
        "{{ 'assistant:()' if add_generation_prompt }}"
    )
    tokenizer = save_tokenizer(tmp_path, template=template)
    chat = [says("user", "a"), says("assistant", "c", reasoning_content="b")]
    [(_, labels)] = read(tmp_path, {"messages": chat})
    [reply] = learned(tokenizer, labels)
    assert reply.removeprefix("(") == "b)c<|end|>"


@pytest.mark.parametrize(
    ("record", "asked"),
    [
        ({"instruction": "Say 1 or 0", "input": "1", "response": "0"}, "Say 1 or 0\n\n1"),
        ({"instruction": "Fix it", "context": "So.", "output": "So."}, "Fix it\n\nSo."),
    ],
)
def test_an_input_is_kept_though_its_text_occurs_elsewhere(tmp_path, record, asked):
    save_tokenizer(tmp_path, template=TEMPLATES["closed"])
    chat = [says("user", asked), says("assistant", list(record.values())[-1])]
    assert read(tmp_path, record) == read(tmp_path, {"messages": chat})
