import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from napari_fcdd.models.backbones import blank, build, from_hub
from napari_fcdd.progress import silent

NAME = "test_resnet.r160_in1k"


@pytest.fixture
def published(monkeypatch, tmp_path):
    """Weights that a hub on loopback serves to an empty cache."""
    state = timm.create_model(NAME).state_dict()
    content = safetensors.torch.save(state)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", "weights")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield state
        server.shutdown()


@pytest.mark.parametrize("seconds", [10, 1_500_000_000])
def test_a_first_download_works_however_long_the_hub_may_take(published, monkeypatch, seconds):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", seconds)
    torch.testing.assert_close(from_hub(NAME, silent).state_dict(), published)


@pytest.mark.parametrize("name", [NAME, "test_convnext", "torchvision/squeezenet1_1"])
def test_a_blank_network_draws_nothing_and_then_equals_the_one_it_loads(name):
    drawn, pixels = build(name).net, torch.rand(1, 3, 64, 64)
    before = torch.get_rng_state()
    empty = blank(name).net
    assert torch.equal(torch.get_rng_state(), before)
    empty.load_state_dict(drawn.state_dict())
    assert torch.equal(empty(pixels), drawn(pixels))
