"""Downloads, from a stand-in for the hub on loopback."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from morse_cli import MorseError, Segmenter
from morse_cli.model.config import BACKBONE
from morse_cli.weights import REVISIONS

FETCH = """
import sys
from morse_cli import MorseError
from morse_cli.weights import model_folder
try:
    print(model_folder(sys.argv[1], "--sam"))
except MorseError as error:
    print(error)
"""


@pytest.fixture
def fetch(tmp_path):
    """The hub has the backbone, and as a proxy it asks for a password."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = f"{BACKBONE}/resolve/{REVISIONS[BACKBONE]}/" in self.path
            self.send_response(407 if self.command == "CONNECT" else 200 if found else 404)
            headers = {"X-Repo-Commit": REVISIONS[BACKBONE], "ETag": self.path[-4:]}
            for name, value in (headers if found else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else b"{}")

        do_GET = do_CONNECT = do_HEAD

    def run(name, proxied=False, **variables):
        address = f"127.0.0.1:{server.server_port}"
        own = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://{address}"}
        if proxied:
            own |= {"HF_ENDPOINT": f"https://{address}", "https_proxy": f"http://{address}"}
        kept = {
            k: v
            for k, v in os.environ.items()
            if not k.lower().endswith("proxy") and "HF_" not in k
        }
        done = subprocess.run(
            [sys.executable, "-c", FETCH, name],
            env=kept | own | variables,
            capture_output=True,
            text=True,
        )
        return done.stdout

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield run
        server.shutdown()


def test_the_revision_is_pinned_and_then_needs_no_network(fetch):
    assert fetch(BACKBONE).strip().endswith(REVISIONS[BACKBONE])
    assert fetch(BACKBONE, proxied=True).strip().endswith(REVISIONS[BACKBONE])


def test_a_failure_names_its_cause(fetch, tmp_path):
    assert "no such model" in fetch("facebook/sam2.1-hiera-tiyn")
    assert "no such folder" in fetch("./sam")
    assert "407" in fetch(BACKBONE, proxied=True)
    (tmp_path / "file").touch()
    assert "HF_HOME" in fetch(BACKBONE, HF_HOME=str(tmp_path / "file"))


def test_a_damaged_download_says_what_to_delete(tmp_path, monkeypatch):
    folder = tmp_path / "models--facebook--dinov2-small/snapshots" / REVISIONS[BACKBONE]
    folder.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).write_text("cut off")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(MorseError, match=r"delete .*dinov2-small to download it again"):
        Segmenter()
