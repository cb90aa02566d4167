"""Downloads, from a server that these tests start on loopback."""

import hashlib
import http.server
import io
import threading
import urllib.error

import pytest
import torch

import rushlight
from rushlight import hub

_file = io.BytesIO()
torch.save({"weight": torch.arange(100_000.0)}, _file)
WEIGHTS = _file.getvalue()
NAME = f"net-{hashlib.sha256(WEIGHTS).hexdigest()[:8]}.pth"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if "missing" in self.path:
            return self.send_error(404)
        body = b"<!DOCTYPE html><title>Sign in</title>" if "login" in self.path else WEIGHTS
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if "cut" in self.path else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def files_in(folder):
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def test_weights_are_downloaded_once_into_the_cache_that_pytorch_reads(server, tmp_path, capsys):
    url = f"{server.url}/models/{NAME}?download=1"
    assert hub.load_state_dict_from_url(url, check_hash=True)["weight"][-1].item() == 99_999
    assert files_in(tmp_path) == [f"hub/checkpoints/{NAME}"]
    out, err = capsys.readouterr()
    assert not out and url in err and "kB" in err
    for again in rushlight.utils.model_zoo.load_url, torch.hub.load_state_dict_from_url:
        assert len(again(url)["weight"]) == 100_000
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("net-0badc0de.pth", RuntimeError, "invalid hash value"),
        ("cut.pth", RuntimeError, f"stopped after {len(WEIGHTS) // 2} of {len(WEIGHTS)} bytes"),
        ("missing.pth", urllib.error.HTTPError, "404"),
        ("", ValueError, "names no file"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        hub.load_state_dict_from_url(f"{server.url}/{name}", check_hash=True)
    assert files_in(tmp_path) == []


def test_a_failed_download_keeps_the_old_file_and_can_be_silent(server, tmp_path, capsys):
    (tmp_path / "old").write_text("kept")
    with pytest.raises(RuntimeError, match="invalid hash"):
        hub.download_url_to_file(f"{server.url}/{NAME}", tmp_path / "old", "0badc0de", progress=False)
    assert (tmp_path / "old").read_text() == "kept" and capsys.readouterr() == ("", "")


def test_a_page_in_place_of_weights_is_named(server, tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)other\.pt.*HTML.*Delete it"):
        hub.load_state_dict_from_url(f"{server.url}/login.pth", str(tmp_path), file_name="other.pt")


def test_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TORCH_HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert hub.get_dir() == torch.hub.get_dir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert hub.get_dir() == torch.hub.get_dir()
    monkeypatch.setattr(hub, "_hub_dir", None)
    hub.set_dir(tmp_path / "elsewhere")
    assert hub.get_dir() == str(tmp_path / "elsewhere")


def test_running_a_repository_is_refused():
    with pytest.raises(NotImplementedError, match="not supported"):
        hub.load("owner/repository", "model")
