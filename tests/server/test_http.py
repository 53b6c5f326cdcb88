"""The HTTP endpoints, tested through a real server on the loopback interface."""

import asyncio
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

from benchmarks.browser import run_server
from benchmarks.measure import find_free_port
from tests.commands import get_error_line, run_command
from tests.support import FAST_SETTINGS, TRAVELLERS_CSV, load_text
from travelrec import Filters, Options, Workspace
from travelrec.server import middleware, write_queue
from travelrec.server.app import create_app
from travelrec.server.request_batcher import RequestBatcher

TOKEN = "sixteen-characters"
JSON_HEADERS = {"content-type": "application/json"}
KEN_USER_ID = "ken-mori.japan.male"


@contextmanager
def open_client(workspace, token=None):
    """Serve `workspace` in a thread, with the optional `token`, and yield an HTTP client for it."""
    config = uvicorn.Config(create_app(workspace, token), port=find_free_port(), log_level="warning")
    listener, server = config.bind_socket(), uvicorn.Server(config)
    listener.listen()
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{config.port}", trust_env=False, timeout=60) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def client(demo):
    with open_client(demo) as demo_client:
        yield demo_client


def to_records(table):
    return json.loads(table.to_json(orient="records"))


def fetch_destinations(client, **query):
    return [row["destination"] for row in client.get("/recommendations", params=query).json()["recommendations"]]


def test_stored_user_response_matches_python_api(client, demo):
    body = client.get("/recommendations?user=G00007").json()
    assert (body["model"], body["recommendations"]) == (demo.model().name, to_records(demo.recommend("G00007")))


def test_short_list_response_matches_python_api(client, demo):
    body = client.get("/recommendations?user=G00000&country=Italy&country=Spain&when=2026-07&budget=200").json()
    expected = demo.recommend("G00000", when="2026-07", filters=Filters(200, ["Italy", "Spain"]))
    assert (body["recommendations"], body["why_short"]) == (to_records(expected), expected.attrs["why_short"])


def test_adhoc_user_response_matches_python_api(client, demo):
    expected = demo.recommend_for(["Phuket"], {"age": 30}, 3)
    assert fetch_destinations(client, been_to="Phuket", attribute="age=30", k=3) == expected["destination"].tolist()


def test_similar_response_matches_python_api(client, demo):
    assert client.get("/similar?destination=Rome").json()["similar"] == to_records(demo.similar("Rome"))


def test_explanation_response_matches_python_api(client, demo):
    body = client.get("/explanation?user=G00007&destination=Rome").json()
    assert body["signals"] == to_records(demo.explain("G00007", "Rome").signals)


def test_health_reports_active_model(client, demo):
    assert client.get("/health").json() == {"model": demo.model().name, "model_is_stale": False}


def test_batcher_groups_concurrent_requests(demo, monkeypatch):
    batches, recommend_many = [], demo.lists.recommend_many
    requests = [("G00003", 5), ("G00001", 5), ("nobody", 5), ("G00003", 5), ("G00001", 2)]

    def record_batch(user_ids, k, **options):
        batches.append(user_ids)
        return recommend_many(user_ids, k, **options)

    async def send_requests():
        batcher = RequestBatcher(demo)
        return await asyncio.gather(*(batcher.request_full_list(user_id, k, Options()) for user_id, k in requests))

    monkeypatch.setattr(demo.lists, "recommend_many", record_batch)
    with ThreadPoolExecutor() as pool:  # Playwright may have an event loop running in the main thread.
        bodies = pool.submit(asyncio.run, send_requests()).result()
    for (user_id, k), body in zip(requests, bodies, strict=True):
        actual = body and [row["destination"] for row in json.loads(body)["recommendations"]]
        assert actual == (None if user_id == "nobody" else demo.recommend(user_id, k)["destination"].tolist())
    assert list(map(len, batches)) == [4, 1]


def test_writes_affect_next_recommendations(any_workspace):
    load_text(any_workspace, TRAVELLERS_CSV)
    with open_client(any_workspace) as client:
        assert [client.get(path).status_code for path in ("/health", f"/recommendations?user={KEN_USER_ID}")] == [
            503,
            503,
        ]
        any_workspace.train(FAST_SETTINGS)
        assert sorted(fetch_destinations(client, user=KEN_USER_ID)) == ["Paris", "Vienna"]
        booking = {"user_id": "ken-mori.japan.male", "destination": "Wien", "start_date": "2024-03-01"}
        new_user_booking = {
            "user_id": 7,
            "destination": "Lima",
            "accommodation_cost": 1.234,
            "metadata": {"user_age": 30},
        }
        results = [client.post("/bookings", json=[booking, new_user_booking]).json() for _ in range(2)]
        assert [(result["new"], result["unchanged"]) for result in results] == [(2, 0), (0, 2)]
        assert any_workspace.history("7")["accommodation_cost"].tolist() == [1.234]
        assert sorted(fetch_destinations(client, user=KEN_USER_ID)) == ["Lima", "Paris"]
        client.post("/feedback", json={"user": KEN_USER_ID, "destination": "Paris", "verdict": "no"})
        assert fetch_destinations(client, user=KEN_USER_ID) == ["Lima"]

        response = client.post(
            "/bookings", json=[booking | {"destination": "Oslo"}, {"user_id": "x", "destination": "TBD"}]
        )
        assert (response.status_code, response.json()) == (400, {"error": "Row 2: no destination. Nothing was stored."})
        assert client.post("/bookings", json=[booking | {"start_date": 20240301}]).status_code == 422
        assert any_workspace.status()["bookings"] == 11


def test_reads_succeed_during_model_switch(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    first_model_name = sqlite_workspace.train(FAST_SETTINGS).name
    stop_event, served_model_names = threading.Event(), set()
    with (
        run_server(sqlite_workspace, find_free_port(), "serve") as (base_url, _),
        httpx.Client(base_url=base_url, trust_env=False, timeout=60) as client,
    ):

        def poll_recommendations():
            while not stop_event.is_set():
                served_model_names.add(
                    client.get("/recommendations?user=ken-mori.japan.male&k=2").raise_for_status().json()["model"]
                )

        def post_booking_during_training(task, completed_count, total_count):
            if task == "Training" and completed_count == 1:
                client.post("/bookings", json=[{"user_id": "z", "destination": "Rome"}]).raise_for_status()

        with ThreadPoolExecutor() as pool:
            readers = [pool.submit(poll_recommendations) for _ in range(3)]
            try:
                second_model_name = sqlite_workspace.train(FAST_SETTINGS, post_booking_during_training).name
                assert client.get("/health").json() == {"model": second_model_name, "model_is_stale": True}
                sqlite_workspace.models(use=first_model_name)
                assert client.get("/health").json()["model"] == first_model_name
            finally:
                stop_event.set()
        assert [reader.result() for reader in readers]
        assert first_model_name in served_model_names
        assert len(sqlite_workspace.history("z")) == 1


@pytest.mark.parametrize(
    ("path", "status_code", "message"),
    [
        ("/recommendations?user=nobody", 404, "No user has the id 'nobody'."),
        ("/recommendations?user=G00001&k=0", 422, "query.k: Input should be greater"),
        ("/recommendations?usr=G00001", 422, "query.usr"),
        ("/recommendations?user=G00001&when=soon", 400, "or next, got 'soon'"),
        ("/recommendations?user=G00001&been_to=Rome", 400, "not both"),
        ("/recommendations?attribute=age", 400, "NAME=VALUE"),
        ("/similar?destination=Zzyzzx%00", 404, "No trip has the destination"),
        ("/nothing", 404, "Not Found"),
    ],
)
def test_invalid_request_returns_error_message(client, path, status_code, message):
    response = client.get(path)
    assert response.status_code == status_code and message in response.json()["error"]


def test_host_header_must_be_local(client):
    assert client.get("/health", headers={"host": "evil.example:80"}).status_code == 400
    assert client.get("/health", headers={"host": "[::1]:80"}).status_code == 200


def test_non_json_content_type_returns_415(client):
    assert client.post("/feedback", content="{}", headers={"content-type": "text/plain"}).status_code == 415


def test_oversized_body_returns_413(client):
    for body in (b" " * (middleware.MAX_BODY_BYTES + 1), iter([b" " * middleware.MAX_BODY_BYTES, b"[]"])):
        assert client.post("/bookings", content=body, headers=JSON_HEADERS).status_code == 413


def test_unpaired_surrogate_returns_422(client):
    assert client.post("/bookings", content='[{"user_id": "\\ud800"}]', headers=JSON_HEADERS).status_code == 422


def test_pending_read_limit_returns_429(client, monkeypatch):
    monkeypatch.setitem(middleware.MAX_PENDING_REQUESTS, "reads", 0)
    assert client.get("/health").status_code == 429


def test_non_local_host_requires_token(demo, monkeypatch):
    monkeypatch.delenv("TRAVELREC_TOKEN", raising=False)
    assert "TRAVELREC_TOKEN" in get_error_line(run_command(demo, "serve", "--host", "127.0.0.2"))


def test_token_protects_all_paths_except_docs(demo):
    with open_client(demo, TOKEN) as client:
        header_sets = [
            {},
            {"authorization": "Bearer wrong"},
            {"authorization": f"Bearer {TOKEN}", "host": "shop.example"},
        ]
        assert [client.get("/health", headers=headers).status_code for headers in header_sets] == [401, 401, 200]
        assert client.get("/openapi.json").status_code == 200


def test_unreachable_store_returns_503(tmp_path):
    with open_client(Workspace(tmp_path, f"bolt://127.0.0.1:{find_free_port()}")) as client:
        for response in (
            client.get("/recommendations?user=a"),
            client.post("/bookings", json=[{"user_id": "a", "destination": "Rome"}]),
        ):
            assert response.status_code == 503 and "connection was refused" in response.json()["error"]


def test_omitted_booking_field_keeps_stored_value(sqlite_workspace):
    base_booking = {"user_id": "a", "booking_id": "1", "destination": "Rome", "start_date": "2024-03-01"}
    optional_fields = {"accommodation_cost": 90, "status": "cancelled"}
    bookings = [
        base_booking | {"booking_id": "2"},
        base_booking | {"booking_id": "2", "start_date": "2024-03-09", "status": "confirmed"},
    ]
    with open_client(sqlite_workspace) as client:
        client.post("/bookings", json=[base_booking | optional_fields]).raise_for_status()
        client.post(
            "/bookings", json=[base_booking | {"rating": 5}, base_booking | optional_fields | {"user_id": "b"}]
        ).raise_for_status()
        assert sqlite_workspace.history("a")[["accommodation_cost", "cancelled", "rating"]].to_numpy().tolist() == [
            [90, True, 5]
        ]
        assert client.post("/bookings", json=[booking | {"user_id": "c"} for booking in bookings]).json()["new"] == 2
    assert sqlite_workspace.directory.read_setting("layouts", {}) == {}


@pytest.mark.parametrize("name", ["John Smith", "Jon Smith", "G0000"])
def test_user_parameter_matches_only_exact_id(client, name):
    responses = [
        client.get("/recommendations", params={"user": name}),
        client.get("/explanation", params={"user": name, "destination": "Rome"}),
        client.post("/feedback", json={"user": name, "destination": "Rome", "verdict": "no"}),
    ]
    assert [(response.status_code, response.json()) for response in responses] == [
        (404, {"error": f"No user has the id {name!r}."})
    ] * 3


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "Via", "X-Real-IP", "X-Forwarded-Host"])
def test_proxied_request_requires_token(client, header):
    assert client.get("/health", headers={header: "127.0.0.2"}).status_code == 401


def start_post(port, body, content_length=None):
    """Send `body` to POST /bookings on `port`, and return the socket. A larger `content_length` stalls the upload."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {content_length or len(body)}"
    connection.sendall(f"POST /bookings HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
    return connection


def test_stalled_uploads_time_out_without_blocking_requests(demo_copy, monkeypatch):
    monkeypatch.setattr(middleware, "BODY_TIMEOUT_SECONDS", 3)
    monkeypatch.setitem(middleware.MAX_PENDING_REQUESTS, "reads", 4)
    monkeypatch.setitem(middleware.MAX_PENDING_REQUESTS, "writes", 4)
    with open_client(demo_copy) as client, ExitStack() as stack:
        connections = [stack.enter_context(start_post(client.base_url.port, "[", content_length=100)) for _ in range(8)]
        assert client.get("/health").status_code == 200
        assert client.post("/bookings", json=[{"user_id": "a", "destination": "Rome"}]).status_code == 200
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 408"}


def test_queued_writes_time_out_without_blocking_reads(demo_copy, monkeypatch):
    monkeypatch.setattr(write_queue, "WRITE_TIMEOUT_SECONDS", 2)
    monkeypatch.setitem(middleware.MAX_PENDING_REQUESTS, "reads", 4)
    with open_client(demo_copy) as client, demo_copy.directory.acquire_lock(), ExitStack() as stack:
        body = json.dumps([{"user_id": "a", "destination": "Rome"}])
        connections = [stack.enter_context(start_post(client.base_url.port, body)) for _ in range(8)]
        assert client.get("/health").status_code == 200
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 503"}
    assert demo_copy.search("a").query("user_id == 'a'").empty


def test_sigterm_stops_server_with_pending_posts(sqlite_workspace):
    load_text(sqlite_workspace, TRAVELLERS_CSV)
    port, body = find_free_port(), json.dumps([{"user_id": "a", "destination": "Rome"}])
    with (
        run_server(sqlite_workspace, port, "serve") as (base_url, pid),
        sqlite_workspace.directory.acquire_lock(),
        start_post(port, "[", 100),
        start_post(port, body),
    ):
        assert httpx.get(f"{base_url}/openapi.json", trust_env=False, timeout=60).status_code == 200
        os.kill(pid, signal.SIGTERM)
        with ThreadPoolExecutor(1) as pool:
            exit_future = pool.submit(os.waitid, os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            try:
                assert exit_future.result(timeout=25).si_pid == pid
            finally:
                os.kill(pid, signal.SIGKILL)
