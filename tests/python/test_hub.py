"""Downloads from a stand-in for the Hub, into a cache that huggingface_hub shares."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

MODEL = "owner/model"
FILE = "tokenizer.json"


def tokenizer_file(a, b):
    model = {"type": "BPE", "vocab": {"a": a, "b": b}, "merges": []}
    return json.dumps({"pre_tokenizer": {"type": "ByteLevel"}, "model": model}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.headers["Authorization"]))
        status, headers, body = self.server.answer(urlsplit(self.path).path)
        if status == 200 and self.headers["Range"]:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.break_after])

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves one model, and as a store serves its blobs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = "1" * 40
        self.files = {"config.json": b"{}", FILE: tokenizer_file(0, 1)}
        self.requests = []
        self.replies = []  # Sent in turn, before any proper answer.
        self.store = None  # Where large files are redirected.
        self.break_after = None  # Bytes of a body.

    def answer(self, path):
        if self.replies:
            return self.replies.pop(0)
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
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if self.store:
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return 302, {**headers, "Location": f"{self.store.url}/blobs/{name}"}, b"found"
        return 200, {**headers, "ETag": f"W/{etag}"}, body

    def downloads(self):
        return sum(method == "GET" for method, _ in self.requests)


@contextmanager
def serving():
    with Hub() as server:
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
def tokenize(environment, tmp_path):
    def run(name=MODEL, fails_with=None, **variables):
        result = subprocess.run(
            ["gradatim", "tokenize", f"model.name={name}"],
            input="ab",
            env=environment | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == (2 if fails_with else 0), result.stderr
        assert (fails_with or "") in result.stderr
        return None if fails_with else json.loads(result.stdout)

    return run


def blobs(cache):
    return list(cache.glob("*/blobs/*"))


def test_a_file_is_downloaded_once(hub, tokenize):
    assert tokenize() == tokenize() == [0, 1]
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


@pytest.mark.parametrize(
    ("variable", "under"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_variables_move_the_cache(tokenize, tmp_path, variable, under):
    tokenize(**{variable: str(tmp_path / "a b")})
    assert len(blobs(tmp_path / "a b" / under)) == 1


def test_a_tilde_is_the_home_folder(tokenize, tmp_path):
    tokenize(HF_HOME="~/models")
    assert len(blobs(tmp_path / "models/hub")) == 1


def test_a_new_commit_is_followed_once_it_has_arrived(hub, tokenize):
    tokenize()
    hub.commit, hub.files[FILE], hub.break_after = "2" * 40, tokenizer_file(1, 0), 0
    tokenize(fails_with="cannot download tokenizer.json")
    assert tokenize(HF_HUB_OFFLINE="true") == [0, 1]
    hub.break_after = None
    assert tokenize() == tokenize(HF_HUB_OFFLINE="true") == [1, 0]


def test_the_cache_serves_while_the_hub_is_down(hub, tokenize):
    hub.replies = [(503, {}, b"")] * 3
    tokenize(fails_with="HTTP 503")
    hub.replies = [(503, {}, b"")]
    assert tokenize() == [0, 1]
    hub.replies = [(503, {}, b"")] * 3
    assert tokenize() == [0, 1]
    assert hub.replies == []


def test_a_silent_hub_times_out(tokenize):
    with Hub() as silent:
        variables = {"HF_ENDPOINT": silent.url, "HF_HUB_ETAG_TIMEOUT": "1"}
        tokenize(fails_with="check the network", **variables)


def test_a_broken_transfer_resumes(hub, tokenize):
    hub.break_after = 20
    assert tokenize() == [0, 1]
    assert hub.downloads() == -(-len(hub.files[FILE]) // 20)


@pytest.mark.parametrize(("change", "message"), [(1, "bytes arrived"), (-1, "longer than")])
def test_a_file_of_the_wrong_size_is_not_kept(hub, tokenize, cache, change, message):
    size = len(hub.files[FILE]) + change
    found = (200, {"X-Repo-Commit": hub.commit, "ETag": "e", "X-Linked-Size": size}, b"")
    # The look-ups are of the commit, of an adapter's settings, and of the tokenizer.
    hub.replies = [found, hub.answer(f"/{MODEL}/resolve/main/adapter_config.json"), found]
    tokenize(fails_with=message)
    assert blobs(cache) == []


def test_deleting_a_damaged_file_gets_a_new_copy(tokenize, cache):
    tokenize()
    blobs(cache)[0].unlink()
    assert tokenize() == [0, 1]
    blobs(cache)[0].write_bytes(b"{")
    link = next(cache.glob(f"*/snapshots/*/{FILE}"))
    tokenize(fails_with=str(link))
    link.unlink()
    assert tokenize() == [0, 1]


def test_processes_share_one_cache(tokenize, cache):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenize, [MODEL] * 4)) == [[0, 1]] * 4
    assert len(blobs(cache)) == 1


def test_the_token_goes_to_the_hub_alone(hub, tokenize):
    with serving() as hub.store:
        assert tokenize("owner/old-name", HF_TOKEN="made-up") == [0, 1]
    assert {token for _, token in hub.requests} == {"Bearer made-up"}
    assert hub.store.requests == [("GET", None)]


def test_a_saved_token_is_used(hub, tokenize, cache):
    cache.parent.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfmade-up\r\n")
    tokenize()
    assert {token for _, token in hub.requests} == {"Bearer made-up"}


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
