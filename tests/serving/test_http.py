"""The server gives what the command line gives, and refuses what it should."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest

import distrec
from distrec.serving.http import messages
from distrec.serving.http.served import Served
from examples import own_model  # noqa: F401  registers "gru"
from tests.serving.support import command, offered, serving
from tests.support import DISTREC, cli

KEY = "open-sesame-42"
BLEND = {"blend": [{"model": {"name": "deepae"}}, {"model": {"name": "revae"}}]}
MODELS = {
    "deepae by users": ("stars", {"model.rows": "users"}),
    "deepae by items": ("stars", {"model.rows": "items", "finish.times": True}),
    "revae": ("stars", {"model.name": "revae"}),
    "a blend for stars": ("stars", BLEND),
    "cidl": ("clicks", {"model.name": "cidl", "model.factors": 16}),
    "ease": ("clicks", {"model.name": "ease"}),
    "an own model": ("clicks", {"model.name": "gru"}),
    "a blend with it": ("clicks", {"blend": [{"model": {"name": n}} for n in ("gru", "deepae")]}),
}


@pytest.fixture(scope="module")
def client(shop):
    with serving(shop.run.folder, KEY.encode()) as client:
        client.headers["Authorization"] = f"Bearer {KEY}"
        yield client


@pytest.mark.slow
@pytest.mark.parametrize(("data", "settings"), MODELS.values(), ids=MODELS)
def test_http_gives_the_command_lines_lists(request, tmp_path, data, settings):
    run, out = tmp_path / "run", tmp_path / "out.csv"
    model = distrec.train(
        request.getfixturevalue(data), run, settings=settings, epochs=3, quiet=True
    )
    (never := tmp_path / "never.txt").write_text("\n".join(map(str, range(1, 60))))
    value = "rating" if model.explicit else "count"
    events = pd.DataFrame({"item": ["3", "9"], value: [1, 4], "time": [1.8e9, 1.71e9]})
    events.assign(user="7").to_csv(history := tmp_path / "history.csv", index=False)
    filters = {"never": (listed := list(range(1, 60))), "keep_seen": True, "n": 5}
    cases = [
        *((["--user", user], {"user": user}) for user in ("1", "77", "400", "nobody")),
        (["--basket", "9,3,unknown,50"], {"history": [9, "3", "unknown", "50"]}),
        (["--user", 7, "--basket", "9,3"], {"user": 7, "history": ["9", "3"]}),
        (["--history", history], {"user": "7", "history": events.to_dict("records")}),
        (["--user", 7, "--never", never, "--keep-seen", "-n", 5], {"user": 7, **filters}),
        (["--user", 7, "--only", never, "--reasons"], {"user": 7, "only": listed, "reasons": True}),
        (["--user", 7, "--where", "text!=x"], {"user": 7, "where": ["text!=x"]}),
    ]  # fmt: skip
    with serving(run) as client:
        for options, body in cases:
            command("recommend", run, *options, "--out", out)
            expected = pd.read_csv(out, dtype=str)
            answers = [client.post("/recommend", json=body)]
            answers += [] if "history" in body else [client.get("/recommend", params=body)]
            for answer in answers:
                assert offered(answer) == expected["item"].tolist()
                found = pd.DataFrame(answer.json()["items"])
                assert [*found["score"]] == pytest.approx(
                    [*map(float, expected["score"])], abs=1e-4
                )
                if "reasons" in body:
                    firsts = [why[0]["item"] if why else "" for why in found["reasons"]]
                    assert firsts == expected["reason_1"].fillna("").tolist()
        pairs = pd.DataFrame({"user": ["7", "8", "x"], "item": ["5", "y", "5"], "time": 1.65e9})
        added = events.assign(user="7")
        body = {"pairs": pairs.to_dict("records"), "history": added.to_dict("records")}
        found = pd.DataFrame(client.post("/predict", json=body).json()["predictions"])
        pd.testing.assert_frame_equal(found, model.predict(pairs, added), check_dtype=False)
        similar = client.get("/similar", params={"item": 5})
        if model.blend.dot_products:
            assert offered(similar) == model.similar("5")["similar"].tolist()
        else:
            assert "needs item vectors" in similar.json()["detail"]


def test_requests_that_share_a_product_get_their_own_answers(client, shop):
    bodies = [{"user": str(user)} for user in (3, 3, 400, "nobody", 17)]
    added = [{"user": "3", "history": [n, "unknown"][: n % 2 + 1]} for n in range(1, 13)]
    added += [{"history": ["4"]}, {"history": ["unknown"]}]
    served = Served(shop.run)
    for batch in bodies, added:
        requests = [messages.ListBody(**body) for body in batch]
        for request, answer in zip(requests, served.lists(requests), strict=True):
            (alone,) = served.lists([request])
            for offer in alone["items"]:
                offer["score"] = pytest.approx(offer["score"], abs=1e-4)
            assert answer == alone
    mixed = [*bodies, *added, {"user": "3", "n": 2}, {"user": "3", "where": ["x=1"]}] * 4
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda body: client.post("/recommend", json=body), mixed))
    for body, answer in zip(mixed, together, strict=True):
        if "where" in body:
            assert answer.status_code == 422
        else:
            assert offered(answer) == offered(client.post("/recommend", json=body))


def test_answers_name_their_run_and_say_what_was_not_known(client):
    known = client.get("/recommend?user=5&where=category=Space&where=stock>0").json()
    assert (known["run"], known["popular"], known["notes"]) == ("monday", False, [])
    assert {offer["title"].split()[1] for offer in known["items"]} == {"Space"}
    stranger = client.post("/recommend", json={"history": ["?"], "never": ["!"]}).json()
    assert (stranger["popular"], len(stranger["items"]), len(stranger["notes"])) == (True, 10, 3)
    assert client.post("/recommend", json={"history": []}).json()["popular"]
    assert client.post("/predict", json={"pairs": []}).json()["predictions"] == []


def chunks():
    yield from [b" " * (1 << 20)] * 5


def body(**fields):
    return json.dumps({"user": "5", **fields})


REFUSALS = [
    ("/recommend", None, 422, "user: Field required"),
    ("/recommend?user=", None, 422, "user"),
    ("/recommend?user=5&n=0", None, 422, "n: .* 1"),
    ("/recommend?user=5&n=1001", None, 422, "n: .* 1000"),
    ("/recommend?user=5&n=ten", None, 422, "n: .*integer"),
    ("/recommend?user=5&nn=3", None, 422, "nn"),
    ("/recommend?user=" + "5" * 2000, None, 422, "1024"),
    ("/recommend?user=5&where=%1b[2J", None, 422, r'"\\x1b\[2J" is not a condition'),
    ("/similar?item=unknown", None, 404, "nothing about item"),
    ("/nowhere", None, 404, "Not Found"),
    ("/predict", None, 405, "Not Allowed"),
    ("/recommend", "{", 422, "JSON"),
    ("/recommend", "{}", 422, "give user, history or both"),
    ("/recommend", "[" * 100_000, 400, "parsing"),
    ("/recommend", b"\xff\xfe\xfd", 400, "parsing"),
    ("/recommend", body(user="\ud800"), 422, "user"),
    ("/recommend", body(**{"\ud800": 1}), 422, "body"),
    ("/recommend", body(user=float("nan")), 422, "user"),
    ("/recommend", body(history="/etc/passwd"), 422, "history: .*list"),
    ("/recommend", body(catalogue="items.csv"), 422, "catalogue"),
    ("/recommend", body(history=[None]), 422, "history.0"),
    ("/recommend", body(history=[{"item": 1, "count": float("nan")}]), 422, "count"),
    ("/recommend", body(history=[{"item": 1, "rating": 3}]), 422, "no use for a rating"),
    ("/recommend", body(history=[{"item": 1, "time": 1e300}]), 422, "time"),
    ("/recommend", body(history=[1] * 20_001), 422, "20000"),
    ("/recommend", body(only=[]), 422, "leave no item"),
    ("/predict", json.dumps({"pairs": [{"user": 1, "item": 1}] * 20_001}), 422, "20000"),
    ("/recommend", " " * (messages.BODY_BYTES + 1), 413, "larger than 4 MB"),
    ("/recommend", chunks, 413, "larger than 4 MB"),
]


@pytest.mark.parametrize(("url", "content", "status", "cause"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_bad_request_is_refused_and_the_next_answered(client, url, content, status, cause):
    content, headers = (
        content() if callable(content) else content,
        {"Content-Type": "application/json"},
    )
    answer = client.request("POST" if content else "GET", url, content=content, headers=headers)
    assert answer.status_code == status
    assert re.search(cause, answer.json()["detail"])
    assert len(offered(client.get("/recommend?user=5"))) == 10


def test_the_longest_history_and_list_are_answered(client):
    history = [str(at % 50 + 1) for at in range(messages.LONGEST_HISTORY)]
    assert len(offered(client.post("/recommend", json={"history": history, "n": 1000}))) == 70


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x00\x01 nonsense\r\n\r\n", b"400"),
        (b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n", b"401"),
        (
            f"POST /predict HTTP/1.0\r\nX-API-Key: {KEY}\r\nContent-Length: 9999999999\r\n\r\n",
            b"413",
        ),
    ],
)
def test_a_refusal_does_not_wait_for_the_body(client, sent, status):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(sent if isinstance(sent, bytes) else sent.encode())
        assert connection.recv(100).split()[1] == status


def test_headers_that_never_end_are_cut_off(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nLong: ".ljust(messages.HEAD_BYTES + 1, b"x"))
        assert re.match(b"HTTP/1.1 400 .*larger than 64 KB", connection.recv(999), re.DOTALL)
    for _ in range(3):  # the limit is for each request, and not for a connection
        assert client.get("/health", headers={"Long": "x" * 40_000}).status_code == 200


def test_without_a_key_no_web_page_is_answered(client, shop):
    foreign = [
        {"Host": "shop.example"},
        {"Host": "localhost.shop.example"},
        {"Host": "127.0.0.1.shop.example:8000"},
        {"Origin": "https://shop.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
    ]
    with serving(shop.run.folder) as keyless:
        for headers in foreign:
            assert keyless.get("/recommend?user=5", headers=headers).status_code == 403
            assert offered(client.get("/recommend?user=5", headers=headers))
        for host in "localhost", "127.0.0.1:8000", "[::1]:8000":
            own = {"Host": host, "Origin": f"http://{host}"}
            assert offered(keyless.post("/recommend", json={"user": 5}, headers=own))


def test_only_health_and_the_manual_need_no_key(client):
    with httpx.Client(base_url=client.base_url, trust_env=False) as outsider:
        for headers in {}, {"Authorization": "Bearer s"}, {"X-API-Key": KEY.encode() + b"x"}:
            for url in "/recommend?user=5", "/similar?item=5", "/predict", "/metrics", "/health/":
                assert outsider.get(url, headers=headers).status_code == 401
        assert outsider.get("/health").json() == {"run": "monday", "status": "ok", "notes": []}
        assert outsider.get("/docs").status_code == 200
        manual = outsider.get("/openapi.json").json()
    assert set(manual["paths"]) == {"/recommend", "/similar", "/predict", "/health", "/metrics"}
    assert {"user", "n"} <= {p["name"] for p in manual["paths"]["/recommend"]["get"]["parameters"]}
    assert manual["security"]


def test_metrics_count_routes_and_hold_no_text_of_a_request(client):
    def count():
        line = r'distrec_request_seconds_count{route="/recommend",status="200"} (\S+)'
        return float(re.search(line, client.get("/metrics").text)[1])

    client.get("/recommend?user=5")
    before = count()
    client.get("/recommend?user=secret")
    client.get("/secret")
    assert count() == before + 1
    assert 'distrec_run_info{run="monday"} 1.0' in client.get("/metrics").text
    assert "secret" not in client.get("/metrics").text


def test_no_request_opens_a_file(client, tmp_path):
    (file := tmp_path / "bait.csv").write_text("user,item\n5,1\n")
    opened, name = [], str(file)
    sys.addaudithook(lambda event, given: event == "open" and given[0] == name and opened.append(1))
    for fields in {"history": [name]}, {"never": [name]}, {"user": name}:
        assert client.post("/recommend", json={"user": "5", **fields}).json()["notes"]
    assert client.post("/recommend", json={"user": "5", "only": [name]}).status_code == 422
    assert client.post("/predict", json={"pairs": [{"user": name, "item": name}]}).json()["notes"]
    assert not opened


@pytest.mark.slow
def test_the_command_needs_a_key_beyond_loopback_and_never_logs_it(shop):
    bare = {name: value for name, value in os.environ.items() if name != "DISTREC_API_KEY"}
    refused = cli("serve", shop.run.folder, "--host", "0.0.0.0", env=bare, timeout=60)
    assert (refused.returncode, "DISTREC_API_KEY" in refused.stderr) == (1, True)
    arguments = [*DISTREC, "serve", shop.run.folder.path, "--port", "0"]
    options = {"env": bare | {"DISTREC_API_KEY": KEY}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, **options) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", log := server.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False) as client:
                assert client.get("/recommend?user=5").status_code == 401
                assert offered(client.get("/recommend?user=5", headers={"X-API-Key": KEY.encode()}))
        finally:
            server.terminate()
        log += server.stderr.read()
    assert KEY not in log
    assert "Traceback" not in log
