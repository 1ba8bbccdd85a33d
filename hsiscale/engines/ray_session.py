"""Attaching to a Ray cluster, or embedding one that is safe on a laptop.

Left to itself, Ray listens on every interface, reports usage, and asks the cloud metadata
addresses which cloud it is on. An embedded Ray here does none of that, and needs a token.
"""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from hsiscale.engines.base import usable_cores
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.progress import UNSHOWN, log

# Only descriptors pass through Ray's object store.
_OBJECT_STORE_BYTES = 200 * 2**20
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
# Else a thread that outlives the session would start a Ray of its own, with unsafe defaults.
_NO_AUTO_CONNECT = {"RAY_ENABLE_AUTO_CONNECT": "0"}
# Ray waits 7 minutes for a task on a node that vanished without a word. Its servers refuse to be
# asked more often than once a minute.
_KEEPALIVE = {
    "RAY_grpc_client_keepalive_time_ms": "65000",
    "RAY_grpc_client_keepalive_timeout_ms": "30000",
}


def private_ray_environment() -> dict[str, str]:
    """Settings for a Ray that only this machine can reach. They must precede `import ray`."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on loopback only
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        **_NO_AUTO_CONNECT,
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def home_that_stops_probing(folder: Path) -> dict[str, str]:
    """Settings that make `folder` the home. Ray probes unless it finds this file in the home."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    user_packages = site.getuserbase()
    return {"HOME": str(folder), "USERPROFILE": str(folder), "PYTHONUSERBASE": user_packages}


# Ray reads its token once in a process, so every Ray that the process embeds shares one.
_TOKEN = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


@contextlib.contextmanager
def ray_session() -> Iterator[None]:
    """Connect to Ray for the length of the block, unless the caller already has."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
    elif os.environ.get("RAY_ADDRESS", "local") == "local":
        with _embedded():
            yield
    else:
        for name, value in {**_KEEPALIVE, **_NO_AUTO_CONNECT}.items():
            os.environ.setdefault(name, value)
        import ray

        with _rays_notices_unshown():
            try:
                ray.init(**_QUIET)  # type: ignore[arg-type]
            except ConnectionError as error:
                raise InputError(
                    f"No Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']} ({error}). "
                    "Start it, or use --engine local."
                ) from None
            try:
                yield
            finally:
                ray.shutdown()


def _rays_notices_unshown() -> contextlib.AbstractContextManager[Any]:
    """Whatever its settings, Ray prints each lost worker or node among the results, at length."""

    def save(notice: dict[str, Any], ignore_prefix: bool) -> None:
        log.info("Ray: %s", " ".join(notice["lines"]), extra=UNSHOWN)

    # With `create`, a Ray that has renamed this is only noisier.
    return mock.patch("ray._private.worker.print_to_stdstream", save, create=True)


@contextlib.contextmanager
def _embedded() -> Iterator[None]:
    log.info("Starting Ray on this machine")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, private_ray_environment()))
        import ray
        from ray._private import ray_constants
        from ray._private.node import Node

        stack.enter_context(_rays_notices_unshown())
        # Ray read this when it was imported, which the calling program may have done earlier.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # The name is short because Ray's sockets lie in here, and their paths have a limit.
        folder = Path(tempfile.mkdtemp(prefix="hsi", dir="/tmp" if os.name == "posix" else None))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        start_api_server = Node.start_api_server

        def start_without_probing(node: Node, **options: Any) -> None:
            # Only this process gets the other home: workers need the real one for ~/.aws.
            with mock.patch.dict(os.environ, home_that_stops_probing(folder)):
                start_api_server(node, **options)

        stack.callback(_end_processes_using, folder)
        stack.callback(ray.shutdown)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        with mock.patch.object(Node, "start_api_server", start_without_probing):
            context = ray.init(
                address="local",
                num_cpus=usable_cores(),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=str(folder),
                **_QUIET,  # type: ignore[arg-type]
            )
        if context.address_info["node_ip_address"] != "127.0.0.1":  # type: ignore[attr-defined]
            raise HsiscaleError("This Ray cannot be kept to loopback. Use --engine local.")
        yield


def _end_processes_using(folder: Path) -> None:
    """`ray.shutdown` misses what an interrupted `ray.init` had started."""
    ours = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if str(folder) in " ".join(process.cmdline()):
                ours += [process, *process.children(recursive=True)]
    for process in ours:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ours, timeout=5)
