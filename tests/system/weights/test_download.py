"""Weights from hf:OWNER/NAME and from URLs, served on loopback."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BIN, PATIENCE_S, environment, exported, run, wait_for
from tensors import SAMPLES, export, floats, write

CONTENT = (SAMPLES / "ddp_state_optimizer.pt").read_bytes()
MAIN = "/me/net/resolve/main"
COMMIT = "0123456789" * 4
CLIENT_VARIABLES = ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"]
CLIENT_VARIABLES += ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]


class Handler(BaseHTTPRequestHandler):
    """An answer is a status, a place to redirect to, or a body; perhaps paired with headers. A list
    gives its answers in turn, and then its last for ever."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        answer = self.server.answers.get(self.path.partition("?")[0], 404)
        if isinstance(answer, list):
            answer = answer.pop(0) if len(answer) > 1 else answer[0]
        answer, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response({int: answer, str: 302, bytes: 200}[type(answer)])
        if isinstance(answer, str):
            self.send_header("Location", answer)
        for name, value in headers.items():
            self.send_header(name, value)
        body = answer if isinstance(answer, bytes) else b"see the status"
        self.send_header("Content-Length", len(body) + self.server.missing_bytes)
        self.end_headers()
        self.wfile.write(body[:100])
        if isinstance(answer, bytes):
            self.server.gate.wait(PATIENCE_S)
        self.wfile.write(body[100:])

    def do_HEAD(self):
        self.send_response(200)
        for name, value in self.server.heads.get(self.path, {}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, cache, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.answers, self.requests, self.missing_bytes = {}, [], 0
        self.heads = {}
        self.gate = threading.Event()
        self.gate.set()
        self.url, self.cache = f"http://{host}:{self.server_port}", cache
        self.variables = {"ELASTIC_CACHE_DIR": cache, "HF_ENDPOINT": self.url, "no_proxy": "*"}
        self.variables |= dict.fromkeys(CLIENT_VARIABLES, "") | {"HF_HOME": cache.parent / "hf"}
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *details):
        self.gate.set()
        self.shutdown()
        super().__exit__(*details)

    def inspect(self, address, expect=0, **variables):
        return run("elastic-ckpt", "inspect", address, expect=expect, **self.variables | variables)

    def start_inspecting(self, address, log):
        with log.open("w") as output:
            command = [BIN / "elastic-ckpt", "inspect", address]
            variables = environment(**self.variables)
            return subprocess.Popen(command, stdout=output, stderr=output, env=variables)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "cache") as made:
        yield made


def test_a_model_on_the_hub_is_downloaded_once(server):
    server.answers["/me/net/resolve/main/pytorch_model.bin"] = CONTENT
    for _ in range(2):
        tensors = export("hf:me/net", **server.variables)
        assert tensors == export(SAMPLES / "ddp_state_optimizer.pt")
    names = [path.rpartition("/")[2] for path, _ in server.requests]
    assert names == ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]


def test_a_model_on_the_hub_is_exported_with_its_tied_names(server, tmp_path):
    stored = {"transformer.wte.weight": floats(1, 2)._replace(shape=[2, 1])}
    server.answers[f"{MAIN}/model.safetensors"] = write(tmp_path / "file", stored).read_bytes()
    assert export("hf:me/net", **server.variables) == stored
    server.answers[f"{MAIN}/config.json"] = 403
    assert "config.json, which says what is tied" in server.inspect("hf:me/net", expect=2).stderr
    config = {"architectures": ["GPT2LMHeadModel"]}
    server.answers[f"{MAIN}/config.json"] = json.dumps(config).encode()
    tied = {"lm_head.weight": stored["transformer.wte.weight"]}
    assert export("hf:me/net", **server.variables) == stored | tied
    assert export("hf:me/net/model.safetensors", **server.variables) == stored


def test_the_token_goes_to_the_hub_alone(server):
    with Server(server.cache, "127.0.0.2") as store:
        store.answers["/blob"] = CONTENT
        server.answers["/me/net/resolve/v2/old/a.pth"] = f"{store.url}/blob"
        result = server.inspect("hf:me/net@v2/old/a.pth", HF_TOKEN="hush")
        server.inspect(f"{store.url}/blob", HF_TOKEN="hush")
    assert [token for _, token in server.requests] == ["Bearer hush"]
    assert [token for _, token in store.requests] == [None, None]
    assert "hush" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("answer", "missing_bytes", "code", "cause"),
    [
        (404, 0, 2, "add /FILE"),
        (401, 0, 2, "set HF_TOKEN"),
        ((503, {"Retry-After": 0}), 0, 1, "answered 503"),
        ((429, {"Retry-After": 7200}), 0, 1, "answered 429; try again in 2h"),
        ((429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 0, 1, "try again in"),
        ((429, {"RateLimit": '"resolvers";r=0;t=7200'}), 0, 1, "try again in 2h"),
        (f"{MAIN}/model.safetensors", 0, 1, "without end"),
        (b"<html>Log in</html>", 0, 2, "HTML"),
        (CONTENT[:5000], 0, 2, "truncated"),
        (CONTENT, 1, 1, "the download failed"),
        ("file:///dev/null", 0, 1, "the download failed"),
    ],
    ids=range(11),
)
def test_a_failed_download_leaves_nothing(server, answer, missing_bytes, code, cause):
    server.answers["/me/net/resolve/main/model.safetensors"] = answer
    server.missing_bytes = missing_bytes
    message = server.inspect("hf:me/net", expect=code).stderr.splitlines()[-1]
    assert "error: hf:me/net: " in message
    assert cause in message
    assert not os.listdir(server.cache)


def test_a_busy_server_is_asked_again_after_a_wait(server):
    server.answers["/a.pt"] = [502, (429, {"Retry-After": 0}), CONTENT]
    log = server.inspect(f"{server.url}/a.pt").stderr
    assert "answered 502; trying again in 1 s" in log
    assert "answered 429; trying again in 0 s" in log
    assert [path.read_bytes() for path in server.cache.iterdir()] == [CONTENT]


def test_the_hubs_hash_is_checked_and_its_commit_recorded(server, tmp_path):
    good = write(tmp_path / "a", {"a.weight": floats(1, 2)}).read_bytes()
    flipped = good[:-1] + bytes([good[-1] ^ 1])
    large = {"X-Linked-ETag": f'"{hashlib.sha256(good).hexdigest()}"', "X-Repo-Commit": COMMIT}
    blob = hashlib.sha1(b"blob %d\0" % len(good) + good).hexdigest()
    small = {"etag": f'W/"{blob}"', "x-repo-commit": COMMIT}
    with Server(server.cache, "127.0.0.2") as store:
        # A store's own tag looks like a hash, and is none.
        store.answers["/blob"] = [flipped, (good, {"ETag": f'"{"a" * 64}"'})]
        server.answers[f"{MAIN}/large"] = (f"{store.url}/blob", large)
        server.answers[f"{MAIN}/small"] = [(flipped, small), (good, small)]
        server.answers[f"{MAIN}/mirrored"] = [flipped, good]
        server.heads[f"{MAIN}/mirrored"] = large
        for address in "hf:me/net/large", "hf:me/net/small", "hf:me/net/mirrored":
            cached = set(server.cache.glob("*"))
            assert "does not have the hub's hash" in server.inspect(address, expect=2).stderr
            assert set(server.cache.glob("*")) == cached
            for _ in range(2):
                assert f"commit      {COMMIT}" in server.inspect(address).stdout
    assert len(server.requests) == 6


def test_shards_come_from_the_commit_of_their_index(server, tmp_path):
    tensors = {"a.weight": floats(1), "b.weight": floats(2, 3)}
    where = {name: f"model-0000{i + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    index = json.dumps({"weight_map": where}).encode()
    server.answers["/me/net/resolve/refs%2Fpr%2F1/model.safetensors.index.json"] = (
        index,
        {"X-Repo-Commit": COMMIT},
    )
    server.answers["/plain/index"] = index
    for name, file in where.items():
        shard = write(tmp_path / file, {name: tensors[name]}).read_bytes()
        server.answers[f"/me/net/resolve/{COMMIT}/{file}"] = [shard[:-1], shard]
        server.answers[f"/plain/{file}"] = shard
    address = "hf:me/net@refs%2Fpr%2F1"
    for file in where.values():
        assert f"{file}: tensor" in server.inspect(address, expect=2).stderr
    assert export(address, **server.variables) == tensors
    assert export(address, **server.variables | {"HF_HUB_OFFLINE": 1}) == tensors
    assert export(f"{server.url}/plain/index?key=1", **server.variables) == tensors
    assert "one shard" in server.inspect(f"hf:me/net/{file}", expect=2).stderr


def test_an_adapter_on_the_hub_is_known_as_one(server):
    server.answers[f"{MAIN}/adapter_model.bin"] = CONTENT
    for _ in range(2):
        assert "adapter of" in server.inspect("hf:me/net").stdout


def test_the_token_is_found_where_the_hubs_client_keeps_it(server, tmp_path):
    def token_sent(**variables):
        server.inspect("hf:me/net/a.pt", expect=2, **variables)
        return server.requests.pop()[1]

    assert token_sent() is None
    for folder in "hf", ".cache/huggingface":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "token").write_text(f"{folder}\r\n")
    (tmp_path / "other").write_text("other")
    assert token_sent() == "Bearer hf"
    assert token_sent(HF_HOME="", XDG_CACHE_HOME="", HOME=tmp_path) == "Bearer .cache/huggingface"
    assert token_sent(HF_TOKEN_PATH="~/other", HOME=tmp_path) == "Bearer other"
    assert token_sent(HF_TOKEN_PATH=tmp_path / "other", HF_TOKEN="given") == "Bearer given"
    assert token_sent(HF_HUB_DISABLE_IMPLICIT_TOKEN="yes") is None
    refusal = server.inspect("hf:me/net", expect=2, HF_TOKEN="hush\nX: y").stderr
    assert "other than one token" in refusal
    assert "hush" not in refusal


def test_offline_only_the_two_caches_are_used(server, tmp_path):
    assert "HF_HUB_OFFLINE" in server.inspect("hf:me/net", expect=2, HF_HUB_OFFLINE="True").stderr
    repository = tmp_path / "hf/hub/models--me--net"
    for folder in "refs", "blobs", f"snapshots/{COMMIT}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    (repository / "blobs/1").write_bytes(CONTENT)
    (repository / "snapshots" / COMMIT / "pytorch_model.bin").symlink_to("../../blobs/1")
    for address in "hf:me/net", f"hf:me/net@{COMMIT}/pytorch_model.bin":
        assert COMMIT in server.inspect(address, HF_HUB_OFFLINE=1).stdout
    assert not server.requests


def test_no_secret_goes_over_plain_http_to_another_host_or_a_proxy(server):
    """The other host does not exist: our own proxy answers for it."""
    far = "http://hub.invalid"
    with Server(server.cache) as proxy:
        through = {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": "", "HF_TOKEN": "hush"}
        proxy.answers[f"{far}{MAIN}/public"] = proxy.answers[f"{far}/blob"] = CONTENT
        proxy.answers[f"{far}{MAIN}/gated"] = 401
        server.inspect("hf:me/net/public", HF_ENDPOINT=far, **through)
        refusal = server.inspect("hf:me/net/gated", expect=2, HF_ENDPOINT=far, **through).stderr
        assert "HF_ENDPOINT must be https://" in refusal

        server.answers[f"{MAIN}/moved"] = server.answers["/moved"] = f"{far}/blob"
        server.inspect("hf:me/net/moved", **through)
        server.inspect(server.url.replace("//", "//me:hush@") + "/moved", **through)
        assert all(secret for _, secret in server.requests)

        server.answers[f"{MAIN}/trap"] = "http://me:hush@hub.invalid/blob"
        for address in "http://me:hush@hub.invalid/blob", "hf:me/net/trap":
            refusal = server.inspect(address, expect=2, **through).stderr
            assert "would go unencrypted" in refusal
            assert "hush" not in refusal
    assert [secret for _, secret in proxy.requests] == [None] * 4


def test_a_download_that_fails_its_checksum_is_fetched_again(server):
    content, url = bytearray(CONTENT), f"{server.url}/a.pt"
    content[content.index(export(SAMPLES / "ddp_state_optimizer.pt")["fc1.weight"].data)] ^= 1
    server.answers["/a.pt"] = bytes(content)
    refusal = run("elastic-ckpt", "verify", url, expect=2, **server.variables).stderr
    assert "fails its checksum; the next try downloads it again" in refusal
    server.answers["/a.pt"] = CONTENT
    run("elastic-ckpt", "verify", url, **server.variables)


@pytest.mark.parametrize("address", ["hf:", "hf:net", "hf:me/", "hf:me/net@", "hf:me/net/../x"])
def test_a_wrong_address_is_explained(server, address):
    assert "expected hf:OWNER/NAME" in server.inspect(address, expect=2).stderr
    assert not server.requests


def test_one_downloads_with_progress_and_a_kill_leaves_no_part(server, tmp_path):
    server.answers["/a.pt"] = CONTENT
    server.gate.clear()
    logs = [tmp_path / f"{number}.log" for number in range(3)]
    first = server.start_inspecting(f"{server.url}/a.pt", logs[0])
    wait_for(lambda: server.requests, "the request")
    others = [server.start_inspecting(f"{server.url}/a.pt", log) for log in logs[1:]]
    wait_for(lambda: all("waiting for" in log.read_text() for log in logs[1:]), "the others")
    assert "404" in server.inspect(f"{server.url}/other.pt", expect=2).stderr
    wait_for(lambda: "MB so far" in logs[0].read_text(), "progress")
    first.kill()
    first.wait()
    assert [(path.suffix, path.stat().st_size) for path in server.cache.iterdir()] == [(".lock", 0)]
    server.gate.set()
    assert [process.wait(PATIENCE_S) for process in others] == [0, 0]
    assert len(server.requests) == 3
    assert [path.read_bytes() for path in server.cache.iterdir()] == [CONTENT]


@pytest.mark.slow
def test_a_run_needs_its_url_only_once_and_keeps_no_secret(server, tmp_path, job, finished):
    server.answers["/a"] = exported(finished)
    address = server.url.replace("//", "//me:hush@") + "/a?signature=hush"
    work = tmp_path / "work"
    train = ["elastic-train", job, "--work-dir", work, "--set", f"model.weights={address}"]
    train += ["--set", "optimizer.lr=0", "--set", "data.train_limit=66"]
    train += ["--set", "schedule.name=constant"]
    assert "hush" not in run(*train, **server.variables).stderr
    assert exported(work) == exported(finished)
    assert not [path for path in work.rglob("*.json*") if "hush" in path.read_text()]
    run(*train, "--set", "epochs=3", **server.variables | {"ELASTIC_CACHE_DIR": tmp_path / "new"})
    assert len(server.requests) == 1
