"""Downloads, from a stand-in for the hub that the test serves on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from treadle.nn import hub

ASK = """
from treadle.jobs.detect.pretrained import checkpoints
print(checkpoints._entries("hf-hub:someone/detector", checkpoints.PREPROCESSOR, optional=True))
"""
pytestmark = pytest.mark.slow


def run_against(status, program):
    """Run a program, and return its output and the paths that it asked for. With no status, nothing ever answers."""
    asked, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if status is None:
                done.wait()
                return
            self.send_response(status)
            self.send_header("X-Error-Code", "EntryNotFound" if status == 404 else "")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_ETAG_TIMEOUT": "1"}
        settings |= {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        result = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
        )
        done.set()
        server.shutdown()
    return result.stdout + result.stderr, asked


@pytest.mark.parametrize(("status", "outcome"), [(404, "{}"), (503, "Cannot read the preprocessor_config.json")])
def test_only_a_404_means_that_a_file_is_missing(status, outcome):
    assert outcome in run_against(status, ASK)[0]


def test_a_hub_that_never_answers_is_asked_once_for_the_pinned_revision():
    output, asked = run_against(None, "from treadle.training.probing import can_download; print(can_download())")
    assert "Downloading model.safetensors of facebook/dinov2-small" in output
    assert output.startswith("False")
    assert asked == [f"/facebook/dinov2-small/resolve/{hub.PINNED['facebook/dinov2-small']}/model.safetensors"]
