"""A real Ray head for tests, as private as the Ray that hsiscale embeds."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hsiscale.engines.ray_session import home_that_stops_probing, private_ray_environment

RAY = Path(sys.executable).with_name("ray")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def end_with_children(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=10)


@contextlib.contextmanager
def ray_head(folder):
    """Start a head in `folder`, and yield a function that runs `ray job submit` there."""
    gcs, dashboard, agent = free_ports(3)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        environment = {
            **os.environ,
            **private_ray_environment(),
            **home_that_stops_probing(Path(scratch)),
            "PATH": f"{RAY.parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        }
        command = (
            f"start --head --block --num-cpus=2 --node-ip-address=127.0.0.1 --port={gcs} "
            f"--dashboard-host=127.0.0.1 --dashboard-port={dashboard} --temp-dir={scratch} "
            f"--dashboard-agent-listen-port={agent} --object-store-memory=200000000"
        )
        log = Path(scratch, "head.log")
        with log.open("w") as output:
            head = subprocess.Popen(
                [RAY, *command.split()], cwd=folder, env=environment, stdout=output, stderr=output
            )

        def submit(*arguments):
            return subprocess.run(
                [RAY, "job", "submit", *map(str, arguments)],
                cwd=folder, env=environment, capture_output=True, text=True, timeout=600,
            )  # fmt: skip

        submit.environment = environment
        try:
            deadline = time.monotonic() + 120
            while not (_answers(dashboard) and _answers(agent)):
                assert head.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield submit
        finally:
            end_with_children(head.pid)
            head.wait()


def _answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
