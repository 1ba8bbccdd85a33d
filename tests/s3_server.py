"""A real S3 server for tests (SeaweedFS), and a link to it that can fail."""

import contextlib
import http.client
import http.server
import json
import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from hsiscale.location import Location
from tests.ray_head import end_with_children, free_ports

BUCKET = "fields"
KEY, SECRET = "TESTKEYIDQ7XJ2M4", "test-secret-k3v9w1zp8r5n"
_PARTS = "s3", "master", "volume", "filer"
_PORTS = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


def find_weed():
    """`.ci/run` installs it beside the Python environment."""
    beside = Path(__file__).parents[1] / ".venv/seaweedfs/bin"
    return shutil.which("weed", path=f"{beside}{os.pathsep}{os.environ['PATH']}")


def aws_environment(endpoint):
    """With keys of its own, no client looks for a cloud's metadata address."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def s3_server():
    """Serve one empty bucket on loopback, and yield the endpoint."""
    ports = free_ports(len(_PORTS))
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        options = (
            f"server -dir={folder} -ip=127.0.0.1 -master.telemetry=false -master.peers=none "
            "-master.volumeSizeLimitMB=1024 -volume.max=64 -volume.minFreeSpace=100MiB -s3 "
            f"-s3.config={folder}/s3.json -s3.port.iceberg=0 -s3.iam=false "
            f"-s3.localSocket={folder}/s3.sock -filer.localSocket={folder}/filer.sock"
        )
        command = [find_weed(), *options.split(), *map("{}={}".format, _PORTS, ports)]
        log = Path(folder, "server.log")
        with log.open("w") as output:
            server = subprocess.Popen(
                command, cwd=folder, env={"HOME": folder}, stdout=output, stderr=output
            )
        try:
            deadline = time.monotonic() + 120
            while not _made_bucket(endpoint, filer_port=ports[6]):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield endpoint
        finally:
            end_with_children(server.pid)
            server.wait()
            for part, port in zip(_PARTS, ports[1::2], strict=True):
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def _made_bucket(endpoint, filer_port):
    settings = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    try:
        # To SeaweedFS a bucket is a folder, and obstore cannot make buckets.
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", filer_port)) as filer:
            filer.request("POST", f"/buckets/{BUCKET}/")
            filer.getresponse().read()
        obstore.put(S3Store(BUCKET, endpoint=endpoint, **settings, **options), "ready", bytes(9999))
    except (OSError, BaseError):
        return False
    return True


def files_at(url):
    folder = Location.of(url)
    return {name: bytes((folder / name).read()) for name, _ in folder.walk()}


def upload(folder, url):
    target = Location.of(url)
    for name, data in files_at(folder).items():
        (target / name).write(data)
    return target


def download(url, folder):
    return upload(url, folder).path


class Link(http.server.ThreadingHTTPServer):
    """Passes requests on to the server, and lists them in `requests` as (method, path).

    `fault(method, path)` gives None, an HTTP status to answer with, "drop" to close the connection,
    or "drop answer" to close it after the server has acted. `watch(client, method, path)` is told
    of each request first, and may hold it up.
    """

    request_queue_size = 128

    def __init__(self, endpoint, address="127.0.0.1"):
        super().__init__((address, 0), _Relay)
        self.upstream = endpoint.removeprefix("http://")
        self.endpoint = f"http://{address}:{self.server_port}"
        self.requests = []
        self.watch = lambda client, method, path: None
        self.restore()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        """HTTPServer's own would look the address up in DNS."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def restore(self):
        self.fault = lambda method, path: None

    def cut(self, after=0, when=lambda method, path: True, fault="drop"):
        """Begin an outage at a request that `when` accepts, once `after` such have passed."""
        matches = []

        def answer(method, path):
            if when(method, path):
                matches.append(path)
            return fault if len(matches) > after else None

        self.fault = answer

    def handle_error(self, request, client_address):
        """Clients that are killed or give up are expected."""


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.watch(self.client_address[0], self.command, self.path)
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, int):
            return self.answer(fault, [("Content-Length", "0")], b"")
        if fault != "drop":
            with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                response = server.getresponse()
                body = response.read()
        if fault:
            self.close_connection = True
            return None
        headers = [each for each in response.getheaders() if each[0] != "Transfer-Encoding"]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", str(len(body))))
        return self.answer(response.status, headers, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
