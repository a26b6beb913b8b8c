"""`treadle serve`. The contract tests post a picture to each job's model."""

import io
import json
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from openapi_spec_validator import validate
from PIL import Image
from playwright.sync_api import expect

import treadle
from tests.browser import chromium, needs_chromium, serving, watched_page
from tests.support import finish, started, train, wait_until, write_photos
from treadle.cli.main import main
from treadle.config.pages import ServeOptions
from treadle.web import serving as server

pytestmark = pytest.mark.xdist_group("serving")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("colours"), 8)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return treadle.load(train(data, epochs=8, out=tmp_path_factory.mktemp("run")), device="cpu")


def served(model, token=None, predicting=(), **options):
    return serving(server.application(model, dict(predicting), ServeOptions.parse(options), token), token)


def test_eight_clients_each_get_what_predict_prints(model, data, capsys):
    paths = sorted(data.glob("*/*.png"))
    assert main(["predict", str(model.path), *map(str, paths), "--json", "--top-k", "2", "--eval-batch-size", "1"]) == 0
    printed = [json.loads(line) | {"path": None} for line in capsys.readouterr().out.splitlines()]
    with served(model, predicting={"top_k": 2}) as address, httpx.Client() as client, ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(lambda path: client.post(f"{address}predict", content=path.read_bytes()).json(), paths))
            == printed
        )
        assert client.post(f"{address}predict", files={"any": paths[0].read_bytes()}).json() == printed[0]
        assert client.get(f"{address}health").json() == {"status": "ok", "job": "classify"}
        validate(client.get(f"{address}openapi.json").json())


def test_paths_addresses_and_what_is_too_large_are_refused(model, data):
    Image.new("L", (300, 300)).save(huge := io.BytesIO(), "PNG")
    options = {"max_bytes": 5000, "predicting": {"max_pixels": 10**4}}
    with served(model, **options) as address, httpx.Client(base_url=address) as client:
        for content in (str(data / "red/0.png"), f"{address}health", b""):
            assert client.post("predict", content=content).status_code == 400
        assert (
            client.post("predict", data={"path": str(data / "red/0.png")}, files={"a": b"", "b": b""}).status_code
            == 400
        )
        for content in (huge.getvalue(), bytes(5001), iter([bytes(3000)] * 2)):
            assert client.post("predict", content=content).status_code == 413
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
            assert connection.recv(12).endswith(b"413"), "it waits for none of the body"
        assert client.get("health", headers={"Host": "other.example"}).status_code == 403


def test_too_many_are_refused_at_once_while_health_still_answers(model, data, monkeypatch):
    picture, go_on, begun, predict = (data / "red/0.png").read_bytes(), threading.Event(), [], model.predict
    with (
        served(model, max_waiting=1) as address,
        httpx.Client(base_url=address) as client,
        ThreadPoolExecutor() as pool,
    ):
        monkeypatch.setattr(model, "predict", lambda content: begun.append(1) or (go_on.wait() and predict(content)))
        first = pool.submit(client.post, "predict", content=picture)
        wait_until(lambda: begun)
        statuses = client.post("predict", content=picture).status_code, client.get("health").status_code
        go_on.set()
        assert (*statuses, first.result().status_code) == (503, 200, 200)


@needs_chromium
def test_the_page_shows_a_chosen_picture_and_names_a_bad_one(model, data):
    Path("bad.png").write_text("no picture")
    with served(model, "a-token-to-test") as address, chromium() as browser, watched_page(browser, address) as page:
        page.set_input_files("#file", data / "green/0.png")
        expect(page.locator("pre")).to_contain_text('"label":"green"', timeout=30_000)
        expect(page.locator("img")).to_have_js_property("naturalWidth", 40)
        page.set_input_files("#file", "bad.png")
        expect(page.locator("#alert")).to_contain_text("damaged")


@pytest.mark.slow
def test_with_a_host_it_needs_its_token_and_an_export_needs_no_torch(model, data):
    (exported,) = model.export("model.onnx")
    program = "import sys; from treadle.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    with started([sys.executable, "-c", program, "serve", exported, "--host", "127.0.0.1", "--port", 0]) as process:
        address, _, token = process.stdout.readline().strip().partition("?token=")
        picture = (data / "red/0.png").read_bytes()
        assert httpx.post(f"{address}predict", content=picture, timeout=60).status_code == 401
        answer = httpx.post(f"{address}predict", content=picture, headers={"Authorization": f"Bearer {token}"})
        assert answer.json()["label"] == "red"
        process.send_signal(signal.SIGTERM)
        assert finish(process).returncode == 0
