"""Downloads from a stand-in for the Hub, into a cache that huggingface_hub shares."""

import fcntl
import hashlib
import json
import os
import pty
import re
import resource
import signal
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from arrow_files import parquet_of
from huggingface_hub import HfApi, hf_hub_download, scan_cache_dir

MODEL = "owner/model"
DATASET = "owner/data"
FILE = "tokenizer.json"
BUSY = (503, {"Retry-After": 0}, b"")
DROP = (None, {}, b"")
TRIES = 7
CACHE_VARIABLES = [
    ("HF_HUB_CACHE", "."),
    ("HUGGINGFACE_HUB_CACHE", "."),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
]


def tokenizer_file(a, b):
    model = {"type": "BPE", "vocab": {"a": a, "b": b}, "merges": []}
    return json.dumps({"pre_tokenizer": {"type": "ByteLevel"}, "model": model}).encode()


def git_hash(body):
    return hashlib.sha1(b"blob %d\0%b" % (len(body), body)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.headers["Authorization"]))
        status, headers, body = server.answer(self.path)
        if self.command == "GET":
            server.ranges.append(self.headers["Range"])
            if server.bodies:
                status, headers, body = server.bodies.pop(0)
        if status is None:
            return
        if status == 200 and self.headers["Range"] and server.knows_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            server.before_body()
            self.wfile.write(body[: server.break_after])
            server.after_body()

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves one model and one data set, and as a store serves its blobs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = "1" * 40
        self.files = {FILE: tokenizer_file(0, 1)}
        self.data = {}  # The data set's files.
        self.is_gated = False  # Of the data set, whose card and list of files stay public.
        self.requests = []
        self.replies = []  # Sent in turn, before any proper answer.
        self.bodies = []  # Likewise, but only to a GET.
        self.ranges = []  # That each GET asked for.
        self.knows_ranges = True
        self.before_body = self.after_body = lambda: None
        self.store = None  # Where large files are redirected.
        self.break_after = None  # Bytes of a body.
        self.hash = git_hash

    def list_data(self, path, query):
        """Two entries a page."""
        folders = {name.rpartition("/")[0] for name in self.data} - {""}
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in sorted(folders)]
        entries += [
            {"type": "file", "path": name, "size": len(body), "oid": git_hash(body)}
            for name, body in self.data.items()
        ]
        assert query["recursive"][0].lower() == "true"
        start = int(query.get("cursor", [0])[0])
        link = {"Link": f'<{self.url}{path}?recursive=true&cursor={start + 2}>; rel="next"'}
        return 200, link if entries[start + 2 :] else {}, json.dumps(entries[start:][:2]).encode()

    def serve_data(self, name):
        headers = {"X-Repo-Commit": self.commit}
        if name not in self.data:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b""
        if self.is_gated and name != "README.md":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        return 200, {**headers, "ETag": f'"{git_hash(self.data[name])}"'}, self.data[name]

    def answer(self, url):
        _, _, path, query, _ = urlsplit(url)
        if self.replies:
            return self.replies.pop(0)
        if path == f"/api/datasets/{DATASET}/tree/{self.commit}":
            return self.list_data(path, parse_qs(query))
        if path.startswith(f"/datasets/{DATASET}/resolve/"):
            return self.serve_data(unquote(path.split("/", 6)[6]))
        if path.startswith("/blobs/"):
            return 200, {}, self.files[path.removeprefix("/blobs/")]
        if path.startswith("/owner/old-name/"):
            return 307, {"Location": path.replace("old-name", "model")}, b"moved"
        if not path.startswith((f"/{MODEL}/resolve/main/", f"/{MODEL}/resolve/{self.commit}/")):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        name = path.rpartition("/")[2]
        headers = {"X-Repo-Commit": self.commit}
        if name not in self.files:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b""
        body = self.files[name]
        if self.store:
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return 302, {**headers, "Location": f"{self.store.url}/blobs/{name}"}, b"found"
        return 200, {**headers, "ETag": f'W/"{self.hash(body)}"'}, body

    def downloads(self):
        return sum(method == "GET" for method, _ in self.requests)


@contextmanager
def serving(tls=None):
    with Hub() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub():
    with serving() as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def environment(hub, tmp_path):
    """None of the user's own cache, token or proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_"))
        and not name.lower().endswith("_proxy")
    }
    return {**kept, "HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/"}


@pytest.fixture
def start(environment, tmp_path):
    def run(name=MODEL, variables=None, **options):
        (tmp_path / "text").write_text("ab")
        with (tmp_path / "text").open() as text:
            return subprocess.Popen(
                ["gradatim", "tokenize", f"model.name={name}"],
                stdin=text,
                env=environment | (variables or {}),
                cwd=tmp_path,
                text=True,
                **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
            )

    return run


@pytest.fixture
def tokenize(start):
    def run(name=MODEL, fails_with=None, says="", **variables):
        process = start(name, variables)
        ids, messages = process.communicate()
        assert process.returncode == (2 if fails_with else 0), messages
        assert (fails_with or says) in messages
        return None if fails_with else json.loads(ids)

    return run


def blobs(cache):
    return list(cache.glob("*/blobs/*"))


def leave_partial(hub, cache, contents):
    path = cache / "models--owner--model/blobs" / f"{git_hash(hub.files[FILE])}.incomplete"
    path.parent.mkdir(parents=True)
    path.write_bytes(contents)


def test_a_file_is_downloaded_once(hub, tokenize):
    assert tokenize(says=f"Downloading {FILE} of {MODEL}") == tokenize() == [0, 1]
    assert hub.downloads() == 1


def test_huggingface_hub_reads_our_cache(hub, tokenize, cache):
    tokenize()
    path = hf_hub_download(MODEL, FILE, cache_dir=cache, local_files_only=True)
    assert cache.joinpath(path).read_bytes() == hub.files[FILE]
    scan = scan_cache_dir(cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.refs["main"].commit_hash) for repo in scan.repos] == [
        (MODEL, hub.commit)
    ]


def test_we_read_the_cache_of_huggingface_hub(hub, tokenize, environment):
    script = f"import huggingface_hub; huggingface_hub.hf_hub_download({MODEL!r}, {FILE!r})"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    hub.requests.clear()
    assert tokenize(HF_HUB_OFFLINE="1") == [0, 1]
    assert hub.requests == []
    hub.commit = "2" * 40
    assert tokenize() == [0, 1]
    assert hub.downloads() == 0


@pytest.mark.parametrize(("variable", "under"), CACHE_VARIABLES)
def test_variables_move_the_cache(tokenize, tmp_path, variable, under):
    tokenize(**{variable: str(tmp_path / "a b")})
    assert len(blobs(tmp_path / "a b" / under)) == 1


@pytest.mark.parametrize("path", ["~/models", "$SCRATCH/models", "${SCRATCH}/models"])
@pytest.mark.parametrize(("variable", "under"), CACHE_VARIABLES)
def test_tildes_and_variables_are_expanded(tokenize, tmp_path, variable, under, path):
    tokenize(**{variable: path}, SCRATCH=str(tmp_path))
    assert len(blobs(tmp_path / "models" / under)) == 1


def test_the_newer_offline_variable_wins(tokenize):
    tokenize(fails_with="forbids downloads", TRANSFORMERS_OFFLINE="1")
    assert tokenize(HF_HUB_OFFLINE="0", TRANSFORMERS_OFFLINE="1") == [0, 1]


def test_a_new_commit_is_followed_once_it_has_arrived(hub, tokenize):
    tokenize()
    hub.commit, hub.files[FILE], hub.bodies = "2" * 40, tokenizer_file(1, 0), [BUSY] * TRIES
    tokenize(fails_with="cannot download tokenizer.json")
    assert tokenize(HF_HUB_OFFLINE="true") == [0, 1]
    assert tokenize() == tokenize(HF_HUB_OFFLINE="true") == [1, 0]


def test_the_cache_serves_while_the_hub_is_down(hub, tokenize):
    hub.replies = [BUSY] * TRIES
    tokenize(fails_with="HTTP 503")
    assert tokenize() == [0, 1]
    hub.replies = [BUSY] * TRIES
    assert tokenize(says="Using the cached copy") == [0, 1]
    assert hub.replies == []


@pytest.mark.parametrize("stage", ["replies", "bodies"])
def test_passing_faults_are_waited_out(hub, tokenize, stage):
    setattr(hub, stage, [DROP, (500, {}, b"oops"), (429, {"Retry-After": 0}, b""), BUSY])
    assert tokenize(says="again in 0.5 s: the server answered HTTP 500") == [0, 1]
    assert getattr(hub, stage) == []


def test_a_rate_limit_is_waited_out_unless_the_cache_serves(hub, tokenize):
    hub.replies = [(429, {"RateLimit": '"resolvers";r=0;t=0'}, b"")]
    assert tokenize(says="again in 1 s: the server answered HTTP 429") == [0, 1]
    hub.replies = [(429, {"RateLimit": '"resolvers";r=0;t=300'}, b"")] * 2
    assert tokenize(says="Using the cached copy") == [0, 1]
    assert len(hub.replies) == 1


@pytest.mark.parametrize("header", ["ETag", "X-Linked-Etag"])
def test_a_redirect_need_not_give_a_size(hub, tokenize, cache, header):
    body, answer = hub.files[FILE], hub.answer
    with serving() as store:
        moved = {"X-Repo-Commit": hub.commit, header: f'"{git_hash(body)}"'}
        moved["Location"] = f"{store.url}/blobs/{FILE}"
        hub.answer = lambda path: (302, moved, b"found") if path.endswith(FILE) else answer(path)
        store.bodies = [(200, {}, body[:-1])]
        assert tokenize(says="Discarding") == [0, 1]
    assert (cache / "models--owner--model/blobs" / git_hash(body)).read_bytes() == body


def test_a_refused_transfer_is_not_tried_again(hub, tokenize, cache):
    hub.bodies = [(403, {}, b"")]
    tokenize(fails_with="HTTP 403")
    assert (hub.downloads(), blobs(cache)) == (1, [])


def test_a_silent_hub_times_out(tokenize):
    with Hub() as silent:
        variables = {"HF_ENDPOINT": silent.url, "HF_HUB_ETAG_TIMEOUT": "1"}
        tokenize(fails_with="check the network", **variables)


def test_a_broken_transfer_resumes(hub, tokenize):
    hub.break_after = 40
    assert tokenize() == [0, 1]
    assert hub.ranges == [None, "bytes=40-", "bytes=80-"]


def test_a_killed_download_resumes_in_the_next_run(hub, start, tokenize, cache):
    killed = threading.Event()
    hub.after_body, hub.break_after = killed.wait, 20
    with start() as process:
        while process.poll() is None and [blob.stat().st_size for blob in blobs(cache)] != [20]:
            time.sleep(0.01)
        process.kill()
    killed.set()
    tokenize(fails_with="HF_HUB_OFFLINE", HF_HUB_OFFLINE="1")
    hub.break_after = None
    assert tokenize(says="resuming after 20 B") == [0, 1]
    assert hub.ranges == [None, "bytes=20-"]
    assert [blob.name for blob in blobs(cache)] == [git_hash(hub.files[FILE])]


def test_a_full_disk_is_named_and_loses_nothing(hub, start, tokenize):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    assert "free some space" in start(preexec_fn=limit_files).communicate()[1]
    assert tokenize() == [0, 1]
    assert hub.ranges == [None, "bytes=50-"]


def test_a_server_need_not_know_ranges(hub, tokenize, cache):
    leave_partial(hub, cache, hub.files[FILE][:30])
    hub.knows_ranges = False
    assert tokenize() == [0, 1]
    assert hub.downloads() == 1


@pytest.mark.parametrize(
    ("left", "ranges"),
    [(tokenizer_file(0, 1), []), (b"\0" * 30, ["bytes=30-", None]), (b"\0" * 3000, [None])],
    ids=["whole", "damaged", "too long"],
)
def test_what_an_earlier_run_left_is_verified(hub, tokenize, cache, left, ranges):
    leave_partial(hub, cache, left)
    assert tokenize() == [0, 1]
    assert hub.ranges == ranges


@pytest.mark.parametrize("is_large", [False, True])
def test_a_file_with_the_wrong_hash_is_not_kept(hub, tokenize, cache, is_large):
    hub.store = hub if is_large else None
    wrong = (200, {}, tokenizer_file(1, 0))
    hub.bodies = [wrong] * 2
    tokenize(fails_with="its hash is")
    assert blobs(cache) == []
    hub.bodies = [wrong]
    assert tokenize(says="Discarding") == [0, 1]


def test_a_mirror_with_no_hashes_is_pointed_out(hub, tokenize):
    hub.hash = lambda _: "5d41-402a"
    assert tokenize(says=f"Cannot verify {FILE}") == [0, 1]


@pytest.mark.parametrize(("change", "message"), [(1, "bytes arrived"), (-1, "longer than")])
def test_a_file_of_the_wrong_size_is_not_kept(hub, tokenize, cache, change, message):
    size = len(hub.files[FILE]) + change
    found = (200, {"X-Repo-Commit": hub.commit, "ETag": "e", "X-Linked-Size": size}, b"")
    # The look-ups are of the commit, of an adapter's settings, and of the tokenizer.
    hub.replies = [found, hub.answer(f"/{MODEL}/resolve/main/adapter_config.json"), found]
    tokenize(fails_with=message)
    assert blobs(cache) == []


def test_a_terminal_gets_a_bar_and_a_log_does_not(hub, start, tmp_path):
    # The second try comes after a pause, which is longer than the bar waits to be drawn.
    hub.break_after = 80
    assert "\x1b" not in start().communicate()[1]
    ours, theirs = pty.openpty()
    start(variables={"HF_HOME": str(tmp_path / "other")}, stderr=theirs).communicate()
    os.write(theirs, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"#] 100%" in shown
    assert shown.endswith(b"\n$")


def test_deleting_a_damaged_file_gets_a_new_copy(tokenize, cache):
    tokenize()
    blobs(cache)[0].unlink()
    assert tokenize() == [0, 1]
    blobs(cache)[0].write_bytes(b"{")
    link = next(cache.glob(f"*/snapshots/*/{FILE}"))
    tokenize(fails_with=str(link))
    link.unlink()
    assert tokenize() == [0, 1]


def test_processes_that_start_together_download_once(hub, start, cache):
    """They all meet at the lock that huggingface_hub takes."""
    path = cache / ".locks/models--owner--model" / f"{git_hash(hub.files[FILE])}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [start() for _ in range(4)]
        for process in processes:
            assert "Waiting for another process" in process.stderr.readline()
    assert [json.loads(process.communicate()[0]) for process in processes] == [[0, 1]] * 4
    assert (hub.downloads(), len(blobs(cache))) == (1, 1)


def test_processes_share_a_cache_that_has_no_locks(hub, start, cache):
    lock = cache / ".locks/models--owner--model" / f"{git_hash(hub.files[FILE])}.lock"
    lock.mkdir(parents=True)
    # Both are under way before either has a byte.
    hub.before_body = threading.Barrier(2).wait
    for process in [start(), start()]:
        ids, messages = process.communicate()
        assert "cannot lock" in messages
        assert json.loads(ids) == [0, 1]
    assert [blob.read_bytes() for blob in blobs(cache)] == [hub.files[FILE]]


def test_the_token_goes_to_no_other_port(hub, tokenize):
    with serving() as hub.store:
        hub.store.break_after = 80
        assert tokenize("owner/old-name", HF_TOKEN="made-up") == [0, 1]
    assert {token for _, token in hub.requests} == {"Bearer made-up"}
    assert hub.store.requests == [("GET", None)] * 2


def test_the_token_goes_to_no_other_host(hub, tokenize):
    same_server = hub.url.replace("127.0.0.1", "localhost")
    hub.bodies = [(302, {"Location": f"{same_server}/blobs/{FILE}"}, b"")]
    assert tokenize(HF_TOKEN="made-up") == [0, 1]
    assert [token for method, token in hub.requests if method == "GET"] == ["Bearer made-up", None]


def test_https_is_verified_and_never_left(hub, tokenize, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as secure:
        variables = {"HF_ENDPOINT": secure.url, "HF_TOKEN": "made-up"}
        tokenize(fails_with="set SSL_CERT_FILE", **variables)
        variables["SSL_CERT_FILE"] = str(certificate)
        secure.store = hub
        tokenize(fails_with="not encrypted", **variables)
        secure.store = None
        assert tokenize(**variables) == [0, 1]
    assert hub.requests == []


def test_a_saved_token_is_used(hub, tokenize, cache):
    cache.parent.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfmade-up\r\n")
    tokenize()
    assert {token for _, token in hub.requests} == {"Bearer made-up"}


def test_the_older_token_variable_comes_second(hub, tokenize, tmp_path):
    (tmp_path / "token").write_text("saved")
    variables = {"HF_TOKEN_PATH": "$HOME/token"}
    for more, sent in [
        ({}, "saved"),
        ({"HUGGING_FACE_HUB_TOKEN": "older"}, "older"),
        ({"HF_TOKEN": "newer"}, "newer"),
    ]:
        variables |= more
        hub.requests.clear()
        tokenize(**variables)
        assert {token for _, token in hub.requests} == {f"Bearer {sent}"}


def test_a_proxy_is_used(hub, tokenize):
    with serving() as proxy:
        assert tokenize(http_proxy=proxy.url) == [0, 1]
    assert (proxy.downloads(), hub.requests) == (1, [])


def test_a_missing_model_is_named(tokenize, cache):
    tokenize("owner/typo", fails_with="cannot find the model 'owner/typo'")
    tokenize(fails_with="HF_HUB_OFFLINE", HF_HUB_OFFLINE="1")
    assert not cache.exists()


def test_a_missing_file_is_named_and_remembered(hub, tokenize, cache):
    del hub.files[FILE]
    tokenize(fails_with="has no tokenizer.json")
    assert (cache / "models--owner--model/.no_exist" / hub.commit / FILE).is_file()


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(403, {"X-Error-Code": "GatedRepo"}, b"")], "accept its terms"),
        ([(404, {}, b"")], "no such model"),
        ([(200, {}, b"<html>Sign in to the network</html>")], "does not answer as the Hub does"),
        ([(200, {"X-Repo-Commit": "../..", "ETag": "e"}, b"")], "does not answer as the Hub does"),
        ([(200, {"X-Repo-Commit": "1", "ETag": "../e"}, b"")], "does not answer as the Hub does"),
        ([(302, {"Location": "/again"}, b"")] * 20, "redirects too many times"),
    ],
)
def test_a_refusal_is_explained(hub, tokenize, cache, replies, message):
    hub.replies = list(replies)
    tokenize(fails_with=message)
    assert not cache.exists()


CARD = b"""---
license: mit
configs:
- config_name: short
  default: true
  data_files:
  - split: train
    path: short/train-*
  - split: test_sft
    path: [short/a b.jsonl, more/**]
- config_name: long
  data_dir: long
---
# A card
"""


def texts(count):
    return b'{"text": "ab"}\n' * count


def parquet(count):
    return parquet_of(text=["ab"] * count)


@pytest.fixture
def read(environment, small_gpt2, tmp_path):
    """The number of training examples and of any held-out ones, or the refusal."""

    def run(name, *keys, **variables):
        keys = keys or ["data.show=1"]
        command = ["gradatim", "train", f"model.name={small_gpt2}/model", f"data.train={name}"]
        result = subprocess.run(
            [*command, *keys],
            env=environment | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        if result.returncode == 2:
            return result.stderr.splitlines()[-1]
        assert result.returncode == 0, result.stderr
        return [int(count) for count in re.findall(r"from (\d+) example", result.stderr)]

    return run


def test_a_data_set_is_its_train_split_and_is_evaluated_on_its_validation_split(hub, read, cache):
    hub.data = {
        "data/train-00000-of-00002.parquet": parquet(1),
        "data/train-00001-of-00002.parquet": parquet(2),
        "data/validation-00000-of-00001.parquet": parquet(4),
        "data/test-00000-of-00001.parquet": parquet(8),
    }
    assert read(DATASET, "train.steps=1") == [3, 4]
    assert len(blobs(cache)) == 3
    assert read(f"{DATASET}:test") == [8]
    assert "never trained on" in read(f"{DATASET}:validation", f"data.eval={DATASET}", "output=b")


def test_a_card_gives_the_configs_and_their_splits(hub, read):
    hub.data = {
        "README.md": CARD,
        "short/train-0.jsonl": texts(1),
        "short/a b.jsonl": texts(2),
        "more/x/y.jsonl": texts(4),
        "more/.hidden.jsonl": texts(64),
        "long/my_train.jsonl": texts(8),
        "long/dev.jsonl": texts(16),
    }
    assert read(DATASET) == [1]
    assert read(f"{DATASET}:test_sft") == [6]
    assert read(f"{DATASET}:long") == [8]
    assert read(f"hf://datasets/{DATASET}:long:validation") == [16]
    assert read(f"{DATASET}:test").endswith("owner/data:SPLIT: test_sft, train")
    assert read(f"{DATASET}:wide:train").endswith("short, long")
    assert "no slice" in read(f"{DATASET}:train[:10]")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["train/a.jsonl", "test/train.jsonl", "all.jsonl"], 1),
        (["contest.jsonl", "training1.jsonl", "x.eval.jsonl"], 2),
        (["a.jsonl", "b/c.json", "dataset_infos.json", "notes.txt", "run.py"], 3),
    ],
)
def test_without_a_card_the_names_of_the_files_give_the_splits(hub, read, names, count):
    hub.data = {name: texts(2**i) for i, name in enumerate(names)}
    assert read(f"{DATASET}:train") == [count]


def test_files_in_no_split_are_not_left_out_unasked(hub, read):
    hub.data = {"all.jsonl": texts(8), "eval.jsonl": texts(2)}
    assert "all.jsonl is in no split" in read(DATASET)
    assert read(f"{DATASET}:test") == [2]


def test_a_data_set_is_read_offline_only_if_the_cache_has_all_of_the_split(hub, read, cache):
    hub.data = {"train-1.jsonl": texts(1), "train-2.jsonl": texts(2), "test.jsonl": texts(4)}
    assert read(DATASET) == [3]
    assert not scan_cache_dir(cache).warnings
    hub.requests.clear()
    assert read(DATASET, HF_HUB_OFFLINE="1") == [3]
    next(cache.glob("*/snapshots/*/train-2.jsonl")).unlink()
    assert "cannot get train-2.jsonl" in read(DATASET, HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_huggingface_hub_lists_the_same_files(hub, read, cache):
    from huggingface_hub._tree_cache import read_tree_cache

    hub.data = {f"data/{i}.jsonl": texts(i + 1) for i in range(4)}
    assert read(DATASET) == [10]
    api = HfApi(hub.url, token=False)
    tree = api.list_repo_tree(DATASET, recursive=True, revision=hub.commit, repo_type="dataset")
    theirs = {file.path: file.blob_id for file in tree if hasattr(file, "blob_id")}
    ours = read_tree_cache(str(cache / "datasets--owner--data"), hub.commit)
    assert {path: entry.blob_id for path, entry in ours.items()} == theirs


def test_a_data_set_that_cannot_be_had_is_explained(hub, read):
    hub.data = {"README.md": b"", "train.jsonl": texts(1)}
    hub.is_gated = True
    assert f"accept its terms at {hub.url}/datasets/{DATASET}" in read(DATASET)
    assert "no file or folder has this name" in read("dta/train")
    hub.commit, hub.data = "2" * 40, {"data.py": b""}
    assert "no loading script" in read(DATASET)
    hub.commit, hub.data = "3" * 40, {"../train.jsonl": texts(1)}
    assert "outside its folder" in read(DATASET)


def test_what_looks_like_a_path_is_not_sent_to_the_hub(hub, read, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("train", "data/trian", "dta/train.jsonl", "dta/a.parquet", "./a/b", "a/b/c"):
        assert f"cannot read {name}: No such file" in read(name)
    assert hub.requests == []
