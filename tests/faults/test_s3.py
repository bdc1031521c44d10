"""The store on a real S3 server, written by several processes and by a Dask cluster."""

import os
import subprocess
import uuid

import pytest

import pipeline
from pipeline.store.backends import open_objects
from pipeline.store.columns import RUNS
from pipeline.store.store import Store
from tests.support.ledger import KLEDGER, Ledger, closed_port
from tests.support.repository import sample_repository
from tests.support.results import baseline, evaluation, sweep, timeless
from tests.support.servers import BUCKET, colliding_proxy, counting_proxy, dask_cluster, eventually, s3_server
from tests.support.writers import check_snapshots_beside_writers, check_writers, start_writers

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("small_segments")]

LASTING = ["runs", "resources", "measurements"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def bucket(server, ledger, monkeypatch):
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    ledger.store = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    return ledger


def test_every_command_works_on_s3(bucket, monkeypatch):
    monkeypatch.setenv("KLEDGER_SEGMENT_RUNS", "32")  # the samples are hundreds of runs
    repo, out = sample_repository(bucket.folder / "upstream"), bucket.folder
    file = bucket.write("lab/baseline_time_torch.json", baseline())
    commands = [
        ["run", "--repo", repo.path, "--samples"],
        ["run", "--offline"],
        ["ingest", file, "--dry-run"],
        ["ingest", file],
        ["ingest", file, "--set", "collection=renamed"],
        ["ingest", bucket.write("level1_try/eval_results.json", evaluation())],
        ["show", "renamed/torch/level1/1"],
        ["query", "SELECT count(*) FROM runs JOIN inputs USING (input_id)"],
        ["score", "level1_try", "--baseline", "renamed", "--force"],
        ["compare", "renamed", "renamed"],
        ["regressions"],
        ["report", "--output", out / "report.html"],
        ["export", "--collection", "renamed", "--output", out / "exported"],
        ["tuning", "export"],
        ["remove", file],
        ["rebuild"],
        ["verify"],
    ]
    for command in commands:
        result = bucket.cli(*command)
        assert result.status == 0, (command, result.err)
    assert bucket.table().filter(source="kernelbench").height == 9
    assert bucket.table().filter(source="kernelbench-baseline").height == 0


def test_a_question_fetches_only_the_columns_and_files_that_it_needs(bucket, server, monkeypatch):
    monkeypatch.delenv("KLEDGER_SEGMENT_RUNS")
    bucket.ingest(bucket.write("large/gemm.csv", sweep(20_000)), bundles=False)
    bucket.ingest(bucket.write("small/baseline_time_torch.json", baseline()))
    store = Store.open(bucket.store)
    (large,) = (part.key(RUNS) for part in store.parts_of(["large"]))
    size = len(store.objects.get(large).data)
    with counting_proxy(server["AWS_ENDPOINT_URL"]) as (url, fetched):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)

        def share_fetched():
            share = sum(count for path, count in fetched.items() if path.endswith(large)) / size
            fetched.clear()
            return share

        assert bucket.cli("query", "SELECT max(latency_ns) AS most FROM runs", "--json").json == [
            {"most": 20_000_000}
        ]
        assert 0 < share_fetched() < 0.2
        assert pipeline.table(store=bucket.store).select("latency_ns").max().collect().item() == 20_000_000
        assert 0 < share_fetched() < 0.2
        assert bucket.cli("show", "small/torch/level1/1").status == 0
        assert share_fetched() == 0


@pytest.mark.parametrize("change", ["shortened", "deleted"])
def test_a_file_that_changes_in_mid_read_raises_what_readers_retry_on(bucket, change):
    objects = open_objects(bucket.store)
    objects.put({"file": bytes(1000)})
    with objects.open("file") as file:
        if change == "deleted":
            objects.delete(["file"])
        else:
            objects.put({"file": bytes(10)})
        file.seek(500)
        with pytest.raises(OSError):
            file.read(100)


def test_neighbouring_columns_are_fetched_once(bucket, server, monkeypatch):
    open_objects(bucket.store).put({"file": (data := bytes(range(250)) * 4)})
    with counting_proxy(server["AWS_ENDPOINT_URL"]) as (url, fetched):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with open_objects(bucket.store).open("file") as file:
            for start in range(0, len(data), 100):
                file.seek(start)
                assert file.read(100) == data[start : start + 100]
    assert fetched.total() == len(data)


def test_a_snapshot_on_s3_stays_as_it_was(bucket):
    bucket.ingest(file := bucket.write("lab/baseline_time_torch.json", baseline()))
    assert bucket.cli("snapshot", "v1").status == bucket.cli("remove", file).status == 0
    assert bucket.cli("query", "SELECT count(*) AS n FROM runs", "--snapshot", "v1", "--json").json == [
        {"n": 3}
    ]
    assert len(bucket.cli("changes", "--since", "v1", "--json").json["withdrawn"]) == 3
    assert bucket.cli("verify", "--snapshot", "v1").status == 0


def test_damage_on_s3_is_found_and_mended(bucket):
    bucket.ingest(bucket.write("lab/baseline_time_torch.json", baseline()))
    store = Store.open(bucket.store)
    key = store.table_keys("runs")[-1]
    store.objects.put({key: store.objects.get(key).data[:-20]})
    assert [key in fault for fault in bucket.faults()] == [True]
    bucket.cli("rebuild")
    assert (bucket.faults(), len(bucket.table())) == ([], 3)


def test_four_writers_at_once_on_s3(bucket):
    check_writers(bucket, start_writers(bucket))


@pytest.mark.parametrize("kill", [False, True], ids=["steady", "worker-killed"])
def test_a_cluster_gives_the_digests_of_a_single_process(bucket, kill):
    for number in range(24):
        bucket.write(f"in/level1_{number}/eval_results.json", evaluation(12, number + 1))
    alone = Ledger(bucket.folder)
    alone.ingest(bucket.folder / "in")
    with dask_cluster(bucket.folder) as (address, workers):
        command = [*KLEDGER, "ingest", bucket.folder / "in", "--store", bucket.store, "--cluster", address]
        client = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if kill:
            eventually(lambda: len(Store(bucket.store).shards()) > 3 or client.poll() is not None, pause=0.05)
            assert client.poll() is None
            workers[0].kill()
        output = client.communicate(timeout=300)[0]
    assert client.returncode == 0, output
    assert (timeless(bucket, LASTING), bucket.faults()) == (timeless(alone, LASTING), [])


def test_dagster_sends_the_inbox_to_the_cluster(bucket, monkeypatch):
    bucket.write("inbox/lab/baseline_time_torch.json", baseline())
    run = ["run", "--offline", "--inbox", bucket.folder / "inbox", "--cluster"]
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.workers._CONNECT_SECONDS", 1)
        nowhere = bucket.cli(*run, f"tcp://127.0.0.1:{closed_port()}")
    assert (nowhere.status, "no Dask scheduler answers" in nowhere.err) == (1, True)
    with dask_cluster(bucket.folder, workers=1) as (address, _):
        assert bucket.cli(*run, address, "--json").json["added"] == 3


def test_wrong_keys_a_dead_server_or_no_keys_are_one_line(bucket, monkeypatch):
    file = bucket.write("lab/baseline_time_torch.json", baseline())
    faults = {"AWS_SECRET_ACCESS_KEY": "wrong", "AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed_port()}"}
    for name, value in faults.items():
        monkeypatch.setenv(name, value)
        result = bucket.cli("ingest", file)
        assert (result.status, result.err.count("\n"), bucket.store in result.err) == (1, 1, True)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no credentials" in bucket.cli("verify").err


def test_the_endpoint_for_s3_goes_before_the_general_one(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port()}")
    assert bucket.ingest(bucket.write("lab/baseline_time_torch.json", baseline())).added == 3


def test_credentials_come_from_a_profile(bucket, server, monkeypatch):
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    profile = bucket.write(
        "credentials", "[team]\n" + "".join(f"{key.lower()} = {server[key]}\n" for key in keys)
    )
    for key in keys:
        monkeypatch.delenv(key)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profile))
    monkeypatch.setenv("AWS_PROFILE", "team")
    assert bucket.ingest(bucket.write("lab/baseline_time_torch.json", baseline())).added == 3
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "profile (absent) could not be found" in bucket.cli("verify").err


def test_a_create_that_collides_with_another_is_tried_again(bucket, server, monkeypatch):
    with colliding_proxy(server["AWS_ENDPOINT_URL"]) as (url, refused):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert bucket.ingest(bucket.write("lab/baseline_time_torch.json", baseline())).added == 3
    monkeypatch.setenv("AWS_ENDPOINT_URL", server["AWS_ENDPOINT_URL"])
    assert any(path.endswith("raw/format.json") for path in refused)
    assert (len(bucket.table()), bucket.faults()) == (3, [])


def test_a_recorder_spools_on_this_machine_and_stores_in_the_bucket(bucket, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(bucket.folder / "state"))
    with pipeline.recorder("search", store=bucket.store) as recorder:
        recorder.add(op="scan", kernel="v2", n=4096, mean_ms=0.31)
        assert list(bucket.folder.glob("state/kledger/spools/*/*/*.jsonl"))
    assert bucket.table()["latency_ns"].to_list() == [310_000]


def test_every_snapshot_beside_two_writers_is_made_and_is_sound(bucket):
    check_snapshots_beside_writers(bucket, files=4)


def test_erasing_leaves_no_object_of_a_file(bucket):
    bucket.ingest(bucket.write("lab/a.csv", sweep(2)), file := bucket.write("lab/plugh.csv", sweep(2, 5)))
    assert bucket.cli("remove", file, "--erase").status == 0
    objects = open_objects(bucket.store)
    assert [key for key in objects.keys("") if b"plugh" in objects.get(key).data] == []
    assert (len(bucket.table()), len(objects.keys("raw/blobs")), bucket.faults()) == (2, 1, [])
