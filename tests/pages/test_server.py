import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest

import pipeline
from tests.pages.test_report import numbers_in
from tests.support.ledger import Ledger
from tests.support.pages import serving, views_in
from tests.support.public_gemms import NEW, OLD, add_public_gemms

SHAPE = {"operation": "gemm", "where": ["m=4096", "n=4096", "k=4096"]}
QUESTIONS = [
    ("best", SHAPE),
    ("best", {"operation": "gemm", "where": ["n=4096", "k=4096"], "along": "m", "gpu": ["H100", "H200"]}),
    ("best", {"operation": "gemm", "where": ["m=1500", "n=4096", "k=4096"]}),
    ("best", {"of": "mine"}),
    ("compare", {"a": OLD, "b": NEW, "by": "operation"}),
    ("compare", {"a": OLD, "b": OLD.replace("h100", "h200"), "across_gpus": "on"}),
    ("history", {"name": "nightly/slowed"}),
    ("score", {"collection": "model", "baseline": "H100_Modal"}),
    ("runs", {"flag": "suspect"}),
    *(
        (name, {})
        for name in ("leaderboard", "regressions", "coverage", "quality", "sources", "sweeps", "tuning_gains")
    ),
]


@pytest.fixture
def command(mixed, capsys):
    return Ledger(mixed.folder, capsys).cli


@pytest.mark.parametrize(("name", "values"), QUESTIONS)
def test_a_page_its_json_and_its_csv_are_its_commands(client, command, name, values):
    page = client.get(f"/{name}", params=values).text
    (view,) = views_in(page)
    printed = command(*view.words, "--json").json
    assert client.get(f"/api/{name}", params=values).json() == printed
    assert client.get(f"/csv/{name}", params=values).text == command(*view.words, "--format", "csv").out
    assert set(map(float, re.findall(r'data-value="([^"]*)"', page))) <= numbers_in(printed)
    assert view.tables


def test_every_link_of_every_page_leads_to_an_answer(client):
    pages = [
        client.get("/").text,
        *(client.get(f"/{name}", params=values).text for name, values in QUESTIONS),
    ]
    kinds = {}
    for page in pages:
        for address in map(unescape, re.findall(r'<a href="(/[^"]*)"', page)):
            kinds.setdefault((page, address.partition("?")[0]), []).append(address)
    addresses = {
        address
        for own in kinds.values()
        for address in (own[0], own[-1])
        if not address.startswith(("/api", "/csv"))
    }
    assert {
        address: answer.status_code for address in addresses if (answer := client.get(address)).is_error
    } == {}


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("leaderboard", {"rank": "loud"}, ["--rank", "loud"]),
        ("leaderboard", {"p": "many"}, ["--p", "many"]),
        ("best", {"operation": "gemm", "where": "m"}, ["gemm", "--where", "m"]),
        ("compare", {"a": "nowhere", "b": "mine"}, ["nowhere", "mine"]),
        ("compare", {"a": "mine"}, ["mine"]),
    ],
)
def test_a_wrong_parameter_gets_the_commands_own_message(client, command, name, values, words):
    answer, refused = client.get(f"/api/{name}", params=values), command(name, *words)
    assert (answer.status_code, f"error: {answer.json()['error']}\n") == (
        {2: 400, 1: 404}[refused.status],
        refused.err,
    )
    assert 'role="alert"' in client.get(f"/{name}", params=values).text


@pytest.mark.parametrize(
    "address",
    [
        "/api/query?sql=SELECT+1",
        "/gate?results=.",
        "/api/compare?a=mine&b=mine&thresholds=x",
        "/api/coverage?store=x",
        "/api/best?plot=x.svg",
        "/api/runs?selector=--store%3Dx",
    ],
)
def test_it_takes_no_sql_and_no_path(client, address):
    answer = client.get(address)
    assert answer.status_code in (400, 404) and "there is no store" not in answer.text


def test_it_only_reads_and_answers_to_no_other_name(client):
    assert client.post("/best").status_code == 405
    assert [
        client.get("/", headers={"Host": host}).status_code for host in ("example.invalid", "localhost:1")
    ] == [400, 200]
    assert client.base_url.host == "127.0.0.1"


def test_what_one_request_may_cost_is_bounded(client, mixed, monkeypatch):
    from starlette.testclient import TestClient

    from pipeline.cli.questions import parse_question
    from pipeline.pages import server

    assert client.get("/api/runs?limit=1000000").status_code == 400
    monkeypatch.setattr(server, "_MOST_RUNS_READ", 15)
    bounded = TestClient(server.Pages(pipeline.Ledger(mixed.store), parse_question, ["testserver"]).app)
    assert "cannot load that many runs" in bounded.get("/api/compare", params={"a": OLD, "b": NEW}).text
    assert bounded.get("/api/history?name=nightly/slowed").status_code == 200


def test_a_snapshot_and_a_dataset_give_the_stores_answers(ledger):
    add_public_gemms(ledger)
    ledger.cli("snapshot", "v1")
    ledger.cli("export", "--format", "dataset", "-o", ledger.folder / "dataset")
    answers = []
    for place in ([ledger.store], [ledger.store, "--snapshot", "v1"], [ledger.folder / "dataset"]):
        with serving(*place) as client:
            best = client.get("/api/best", params=SHAPE).json()["rows"]
            compared = client.get("/api/compare", params=QUESTIONS[4][1]).json()["groups"]
            opened = client.get("/explain", params={"run": best[0]["run_digest"][7:23]})
            pages = [
                client.get(address).status_code
                for address in (
                    "/",
                    "/best?operation=gemm",
                    "/quality",
                    "/runs",
                    "/sources",
                    "/regressions",
                    "/sweeps",
                    "/tuning_gains",
                )
            ]
            answers.append(
                (
                    [(row["gpu"], row["rank"], row["latency_ns"]) for row in best],
                    compared,
                    opened.status_code,
                    set(pages),
                )
            )
    assert answers[0] == answers[1] == answers[2] and answers[0][2:] == (200, {200})


def test_eight_readers_and_a_writer_get_whole_states(ledger):
    def write(night):
        rows = "".join(f"k{n},{night + 1}\n" for n in range(50))
        ledger.ingest(
            ledger.write(f"{night}/times.csv", f"kernel,mean_ms\n{rows}"),
            collection=f"c{night % 3}",
            bundles=False,
        )

    write(0)
    with serving(ledger.store) as client, ThreadPoolExecutor(9) as pool:
        writing = pool.submit(lambda: [write(night) for night in range(1, 9)])

        def read(_):
            seen = []
            while not writing.done() or not seen:
                listed = list(
                    csv.DictReader(io.StringIO(client.get("/csv/runs?limit=1000").raise_for_status().text))
                )
                seen += [len(listed), client.get("/api/coverage").json()["runs"]]
            return seen

        for seen in pool.map(read, range(8)):
            assert seen == sorted(seen) and {runs % 50 for runs in seen} == {0}
        assert client.get("/api/coverage").json()["runs"] == 450
