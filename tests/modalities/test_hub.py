"""Hub errors, through the real client and a mock transport."""

import errno

import httpx2
import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory

from actsure.errors import InputError
from actsure.modalities.video import weights
from actsure.modalities.video.features import resolve_video_recipe

COMMIT = "a" * 40


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """A function that installs a request handler in place of the network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda _: None)
    yield lambda handler: set_client_factory(
        lambda: httpx2.Client(transport=httpx2.MockTransport(handler))
    )
    set_client_factory(default_client_factory)


def create_error_response(status, code, message):
    return httpx2.Response(status, headers={"X-Error-Code": code, "X-Error-Message": message})


def create_handler(file_response):
    """List a public repository, and answer requests for its files with ``file_response``."""

    def handle_request(request):
        if "/tree/" in request.url.path:
            entry = {"type": "file", "path": "config.json", "size": 2, "oid": "b" * 40}
            return httpx2.Response(200, json=[entry])
        if "/api/" in request.url.path:
            return httpx2.Response(200, json={"id": "some/net", "sha": COMMIT})
        return file_response

    return handle_request


@pytest.mark.parametrize(
    ("status", "code", "message", "expected_message"),
    [
        (401, "RepoNotFound", "", "no local directory or accessible model"),
        (404, "RevisionNotFound", "", "no revision v2"),
        (401, "", "Invalid credentials in Authorization header", "token is invalid"),
        (403, "", "Access to this resource is disabled.", "HTTP 403.*is disabled"),
        (429, "", "", "HTTP 429.*Retry later"),
        (503, "", "", "HTTP 503.*Retry later"),
    ],
)
def test_repository_error_names_its_cause(mock_hub, status, code, message, expected_message):
    mock_hub(lambda _: create_error_response(status, code, message))
    with pytest.raises(InputError, match=expected_message):
        resolve_video_recipe("some/net@v2", 5)


@pytest.mark.parametrize(("status", "needs_login"), [(401, True), (403, False)])
def test_gated_model_asks_for_login_only_if_unauthenticated(mock_hub, status, needs_login):
    message = "Your request is awaiting a review"
    mock_hub(create_handler(create_error_response(status, "GatedRepo", message)))
    with pytest.raises(InputError, match="gated") as raised:
        resolve_video_recipe("some/net", 5)
    assert ("hf auth login" in str(raised.value)) == needs_login
    assert (message in str(raised.value)) != needs_login


def test_connection_error_names_network_and_offline_remedy(mock_hub):
    def refuse_connection(_):
        raise httpx2.ConnectError("Name or service not known")

    mock_hub(refuse_connection)
    with pytest.raises(InputError, match=r"service not known.*network.*hf download some/net"):
        resolve_video_recipe("some/net", 5)


def test_unwritable_cache_is_named(mock_hub, tmp_path):
    (tmp_path / "hub").write_text("not a directory")
    headers = {"ETag": "b" * 40, "X-Repo-Commit": COMMIT}
    mock_hub(create_handler(httpx2.Response(200, headers=headers, content=b"{}")))
    with pytest.raises(InputError, match=r"hub.* cannot be written.*HF_HUB_CACHE"):
        resolve_video_recipe("some/net", 5)


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EROFS, errno.ENOSPC])
def test_file_system_error_is_not_reported_as_network_error(monkeypatch, error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, "the reason")

    monkeypatch.setattr(weights, "snapshot_download", raise_error)
    with pytest.raises(InputError, match=r"cannot be written \(the reason\)"):
        resolve_video_recipe("some/net", 5)
