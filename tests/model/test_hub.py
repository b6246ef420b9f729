"""Downloads, from a hub on loopback that fails in the ways that the real one does."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from bert_attn_jax import BertAttnError, load_model
from tests.model.tiny import ROSE, VOCABULARY, pieces_of, word_piece, write_adapter, write_model

NAME, COMMIT = "some/model", "c" * 40
SILENCE = 0
# The setting decides the pieces: without it, this vocabulary is read as cased.
FILES = {"vocab.txt": VOCABULARY, "tokenizer_config.json": {"do_lower_case": True}}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        hub.asked.append(self.path)
        path = hub.others.get(self.path[1:].partition("/resolve")[0], hub.folder) / name
        status = hub.faults.get(name, hub.faults.get("*", 200 if path.is_file() else 404))
        if status == SILENCE:
            return
        body = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 200 or (status == 404 and not hub.is_mirror):
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
        if status == 404 and not hub.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.faults, server.is_mirror = write_model(tmp_path / "hub", FILES), {}, False
    server.others, server.asked = {}, []
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_TOKEN", "dummy")
    # The client waits between its tries.
    monkeypatch.setattr(time, "sleep", lambda _: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("file", "status"),
    [
        *(("tokenizer_config.json", status) for status in (429, 500, 503, 403, SILENCE)),
        ("config.json", 429),
        ("tokenizer.json", 502),
        ("added_tokens.json", SILENCE),
        ("vocab.txt", 429),
        ("model.safetensors", 504),
    ],
)
def test_a_failed_download_is_an_error_and_leaves_no_trace(hub, file, status):
    hub.faults[file] = status
    with pytest.raises(BertAttnError, match=f"status {status}" if status else f"download {file}"):
        load_model(NAME)
    hub.faults.clear()
    assert pieces_of(NAME, ROSE) == ROSE.lower()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_was_loaded_once_needs_no_hub(hub, monkeypatch, caplog, is_mirror):
    hub.is_mirror = is_mirror
    identity = load_model(NAME).identity()
    hub.faults["*"] = SILENCE
    assert load_model(NAME).identity() == identity
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model(NAME).identity() == identity
    assert "HF_HUB_OFFLINE" not in caplog.text


@pytest.mark.parametrize("is_whole", [False, True])
def test_offline_with_files_that_another_program_fetched(hub, monkeypatch, caplog, is_whole):
    from huggingface_hub import hf_hub_download

    write_model(hub.folder, {"tokenizer.json": word_piece()})
    for file in ("config.json", "model.safetensors", "tokenizer.json" if is_whole else "vocab.txt"):
        hf_hub_download(NAME, file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pieces_of(NAME, ROSE) == ROSE
    assert ("the pieces may be wrong" in caplog.text) != is_whole


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json", "model.safetensors"])
def test_offline_after_a_failed_download(hub, monkeypatch, file):
    hub.faults[file] = 503
    with pytest.raises(BertAttnError):
        load_model(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(BertAttnError, match="not in the Hugging Face cache"):
        load_model(NAME)


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_an_adapter_on_the_hub(hub, tmp_path, monkeypatch, has_config, is_mirror):
    hub.is_mirror = is_mirror
    adapter = write_adapter(tmp_path / "some adapter", NAME, revision="v1")
    if has_config:
        shutil.copy(hub.folder / "config.json", adapter)
    hub.others["some/adapter"] = adapter
    model = load_model("some/adapter")
    assert (model.source, model.base) == (f"some/adapter@{COMMIT}", f"{NAME}@{COMMIT}")
    assert f"/{NAME}/resolve/v1/config.json" in hub.asked
    assert model.provenance()["base"] == model.base
    assert model.identity() == load_model(adapter).identity() != load_model(NAME).identity()
    assert pieces_of(model, ROSE) == ROSE.lower()
    hub.faults["*"] = SILENCE
    assert load_model(model.source).identity() == model.identity()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model("some/adapter").identity() == model.identity()


def test_a_model_that_is_too_large_is_refused_before_its_download(hub):
    config = json.loads((hub.folder / "config.json").read_text())
    config |= {"hidden_size": 10**6, "intermediate_size": 10**6}
    (hub.folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(BertAttnError, match=r"at least 12,000\.08 GB, and .* has room for \d"):
        load_model(NAME)
    assert not any("safetensors" in path for path in hub.asked)
