"""Real servers on loopback, started for a test and stopped after it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

BUCKET = "ledger"
# `httpx.get` would load the system's certificates on every call.
LOOPBACK = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def eventually(condition, seconds=180, what="the condition", pause=0.2):
    """The first true value of `condition`. A server that is not listening yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(pause)
    raise TimeoutError(f"waited {seconds} s for {what}")


def need(program):
    """A program's path. Without it a test is skipped, but not in CI, which installs them all."""
    if found := shutil.which(program, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
        return found
    return (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"{program} is not installed")


@contextmanager
def running(command, log, **options):
    """A process, killed afterwards with all that it started."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        for how, patience in ((signal.SIGTERM, 15), (signal.SIGKILL, None)):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, how)
                process.wait(patience)


@contextmanager
def s3_server(folder):
    """SeaweedFS with one bucket. Gives the environment that a client needs."""
    weed = need("weed")
    pytest.importorskip("obstore")
    names = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
    command += ["-volume.max=100", "-volume.preStopSeconds=0", *(f"{name}={ports[name]}" for name in names)]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    url = f"http://127.0.0.1:{ports['-s3.port']}"
    environment = os.environ | keys | {"GOGC": "800"}  # collects its garbage less often
    with running(command, folder / "weed.log", cwd=folder, env=environment) as process:
        # A bucket is a folder of the filer's, and a file that is written there shows that a volume is ready.
        probe = f"http://127.0.0.1:{ports['-filer.port']}/buckets/{BUCKET}/ready"
        eventually(lambda: LOOPBACK.put(probe, content=b"." * 4096).is_success, what="SeaweedFS")
        eventually(lambda: LOOPBACK.get(url), what="SeaweedFS's S3 gateway")
        yield keys | {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}
        process.kill()


@contextmanager
def colliding_proxy(target):
    """Relays to an S3 server, but answers each key's first create with 409. Gives its URL and the keys."""
    with _proxy(target, refused := set(), Counter()) as url:
        yield url, refused


@contextmanager
def counting_proxy(target):
    """Relays to an S3 server. Gives its URL, and the bytes that it has sent of each path."""
    with _proxy(target, None, sent := Counter()) as url:
        yield url, sent


@contextmanager
def _proxy(target, refused, sent):
    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if refused is not None and self.headers.get("if-none-match") and self.path not in refused:
                refused.add(self.path)
                answer = httpx.Response(409, text="<Error><Code>ConditionalRequestConflict</Code></Error>")
            else:
                headers = {
                    "accept-encoding": "identity",
                    **{key.lower(): v for key, v in self.headers.items()},
                }
                answer = client.request(self.command, target + self.path, headers=headers, content=body)
            sent[self.path] += len(answer.content)
            self.send_response_only(answer.status_code)
            for name in answer.headers.keys() - {"transfer-encoding", "connection"}:
                self.send_header(name, answer.headers[name])
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with httpx.Client(trust_env=False) as client, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@contextmanager
def dask_cluster(folder, workers=2):
    """A scheduler and worker processes. Gives its address, and the workers' processes."""
    dask = need("dask")
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(running([dask, "scheduler", "--host", address, *quiet], folder / "scheduler.log"))
        command = [dask, "worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *quiet]
        logs = [folder / f"worker-{number}.log" for number in range(workers)]
        processes = [stack.enter_context(running(command, log, cwd=folder)) for log in logs]
        eventually(lambda: all("Registered to" in log.read_text() for log in logs), what="Dask's workers")
        yield address, processes
