"""Parquet and Arrow files that pyarrow wrote are read as the same records in JSONL are."""

import csv
import datetime
import gzip
import json
import random
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import gradatim, refusal
from pyarrow import feather

pytestmark = pytest.mark.usefixtures("gpt2_workspace")

SHOW = ["train", "model.name=model", "data.show=1"]
PAIRS = [{"prompt": f"Is é {i}?\n", "completion": f' "{i}", yes'} for i in range(150)]


def sequences(path):
    return subprocess.check_output(["print_sequences", "model", path, "64"], text=True)


def as_jsonl(records):
    Path("same.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return sequences("same.jsonl")


def write_stream(table, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=40)


def test_every_format_and_kind_of_string_gives_the_same_tokens():
    expected = as_jsonl(PAIRS)
    table = pa.Table.from_pylist(PAIRS)
    pq.write_table(table, "a.parquet", row_group_size=100, compression="zstd")
    feather.write_feather(table, "a.feather", chunksize=40)
    write_stream(table, "a.arrow")
    others = pa.table(
        {
            "prompt": table["prompt"].dictionary_encode(),
            "completion": table["completion"].cast(pa.large_binary()),
            "day": [datetime.date(2020, 1, 1)] * len(PAIRS),
            "hash": pa.array([b"\xff" * 16] * len(PAIRS), pa.binary(16)),
            "thumbnail": [b"\xff\x00"] * len(PAIRS),
        }
    )
    pq.write_table(others, "b.parquet")
    write_stream(table.cast(pa.schema(dict.fromkeys(PAIRS[0], pa.string_view()))), "b.arrow")
    for path in ("a.parquet", "a.feather", "a.arrow", "b.parquet", "b.arrow"):
        assert sequences(path) == expected, path


def test_nested_columns_and_json_in_a_string_are_chats():
    turns = [
        [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0}],
        [{"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}],
    ]
    chats = [turns[0] + turns[1], turns[1]]
    expected = as_jsonl({"messages": chat} for chat in chats)
    pq.write_table(pa.table({"messages": chats}), "nested.parquet")
    pq.write_table(pa.table({"messages": [json.dumps(chat) for chat in chats]}), "text.parquet")
    texts = pa.array([[json.dumps(turn) for turn in chat] for chat in chats])
    pq.write_table(pa.table({"messages": texts.cast(pa.list_(pa.json_()))}), "json.parquet")
    for path in ("nested.parquet", "text.parquet", "json.parquet"):
        assert sequences(path) == expected, path


def test_numbers_booleans_and_nulls_are_read_as_in_json():
    records = [
        {"prompt": "2+2=", "completion": 4, "label": True},
        {"prompt": "2+3=", "completion": 6, "label": False},
        {"prompt": "2+4=", "completion": None, "label": True},
    ]
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    assert sequences("a.parquet") == as_jsonl(records)
    assert "(the first is a.parquet, row 3)" in gradatim(*SHOW, "data.train=a.parquet")[1]
    pq.write_table(pa.table({"text": [b"a", b"\xff"]}), "b.parquet")
    assert "b.parquet, row 2: 'text' must be a string" in refusal(*SHOW, "data.train=b.parquet")


def test_a_folder_from_save_to_disk_is_its_listed_shards():
    shard = "data-00000-of-00001.arrow"
    for split, records in {"train": PAIRS[:3], "test": PAIRS[3:5]}.items():
        for name in (shard, "cache-0123.arrow"):
            write_stream(pa.Table.from_pylist(records), f"saved/{split}/{name}")
        state = {"_data_files": [{"filename": shard}]}
        Path(f"saved/{split}/state.json").write_text(json.dumps(state))
        Path(f"saved/{split}/dataset_info.json").write_text("{}")
    Path("saved/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert "from 3 examples in 1 file" in gradatim(*SHOW, "data.train=saved")[1]
    Path("saved/train", shard).unlink()
    assert f"{shard}: No such file" in refusal(*SHOW, "data.train=saved/train")


def test_a_damaged_file_names_itself():
    table = pa.Table.from_pylist(PAIRS)
    pq.write_table(table, "a.parquet", compression="none", write_page_checksum=True)
    write_stream(table, "a.arrow")
    parquet, stream = Path("a.parquet").read_bytes(), Path("a.arrow").read_bytes()
    for name, contents, cause in [
        ("cut.parquet", parquet[:-20], "damaged"),
        ("changed.parquet", parquet.replace(b"77?", b"78?"), "checksum"),
        ("packed.parquet.gz", gzip.compress(parquet), "unpack it"),
        ("pointer.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("between-batches.arrow", stream[:-8], "end marker"),
        ("bytes.arrow", stream.replace(b"77?", b"\xff7?"), "past row 40: it is damaged"),
    ]:
        Path(name).write_bytes(contents)
        message = refusal(*SHOW, f"data.train={name}")
        assert f"cannot read {name}" in message
        assert cause in message


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_that_python_wrote_keeps_every_character(delimiter):
    draw = random.Random(0)
    records = [
        {key: "".join(draw.choices('a0 ,;\t"\n\\', k=draw.randrange(8))) + "z" for key in PAIRS[0]}
        for _ in range(100)
    ] + [{"prompt": "NULL", "completion": "007"}]
    with Path("a.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, PAIRS[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(records)
    assert sequences("a.csv") == as_jsonl(records)
