"""A Ray cluster of separate machines, each a set of namespaces on a bridge that leads nowhere.

A machine has its own network, processes, home and temporary files. It sees the installed code, and
none of the tests' files.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import yaml

from hsiscale.engines.ray_session import home_that_stops_probing, private_ray_environment
from tests.conftest import REPOSITORY, unavailable
from tests.ray_head import RAY, end_with_children
from tests.s3_server import aws_environment

BRIDGE, HEAD, WORKERS = "10.77.0.1", "10.77.0.2", ("10.77.0.3", "10.77.0.4")


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def bridge():
    alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (alone and shutil.which("ip") and shutil.which("nsenter") and os.geteuid() == 0):
        unavailable("needs root and iproute2, in a network namespace that has only loopback")
    ip("link add cluster up type bridge")
    try:
        ip(f"address add {BRIDGE}/24 dev cluster")
        yield
    finally:
        ip("link delete cluster")


class Machine:
    def __init__(self, address, home, hidden, environment):
        self.address, self._environment = address, environment
        self._home, self._cable = home, f"cable{address.rpartition('.')[2]}"
        script = (
            f"for folder in {home} {shlex.quote(str(hidden))} /dev/shm; "
            'do mount -t tmpfs own "$folder"; done; '
            f"echo '{{}}' >{home}/ray_bootstrap_config.yaml; echo up; sleep infinity & wait"
        )
        spaces = "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"
        self._box = subprocess.Popen(
            ["unshare", *spaces, "bash", "-ec", script], stdout=subprocess.PIPE
        )
        assert self._box.stdout.readline() == b"up\n"
        (self._init,) = psutil.Process(self._box.pid).children()
        ip(f"link add {self._cable} up master cluster type veth peer eth0 netns {self._init.pid}")
        plug_in = f"ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0"
        assert self.run("bash", "-ec", plug_in).returncode == 0

    def start(self, *command, **options):
        enter = "nsenter", f"--target={self._init.pid}", "--net", "--mount", "--pid", "--"
        return subprocess.Popen(
            [*enter, *map(str, command)], env=self._environment, text=True, **options
        )

    def run(self, *command):
        # Files, because Ray's daemons would hold a pipe open.
        with tempfile.TemporaryFile("w+") as output:
            status = self.start(*command, stdout=output, stderr=output).wait(timeout=900)
            output.seek(0)
            return subprocess.CompletedProcess(command, status, output.read())

    def start_ray(self, role, options):
        """Start it as cluster.yaml does."""
        config = yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())
        (start,) = (each for each in config[f"{role}_start_ray_commands"] if "ray start" in each)
        own = f"--node-ip-address={self.address} --object-store-memory=100000000"
        ran = self.run("bash", "-c", f"{start} {own} {options}")
        assert ran.returncode == 0, ran.stdout

    def hsiscale(self, *arguments):
        return self.run(sys.executable, "-m", "hsiscale", *arguments)

    def processes(self):
        return self._init.children(recursive=True)

    def power_off(self):
        """The end of a namespace's first process kills all the others."""
        if self._box.poll() is None:
            ip(f"link delete {self._cable}")
            end_with_children(self._box.pid)
            self._box.communicate()


def _fixed_nodes():
    """An autoscaler's config with no cloud behind it."""
    from ray.autoscaler._private.monitor import BASE_READONLY_CONFIG

    return json.dumps(BASE_READONLY_CONFIG)


@contextlib.contextmanager
def ray_cluster(s3_endpoint, hidden):
    """Yields the head, which runs no tasks, and the workers by address, with one core each."""
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        environment = {
            "PATH": f"{RAY.parent}{os.pathsep}{os.environ['PATH']}",
            **private_ray_environment(),
            **home_that_stops_probing(home),
            **aws_environment(s3_endpoint),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ADDRESS": f"{HEAD}:6379",
            "RAY_HEAD_IP": HEAD,
            "RAY_worker_niceness": "0",
            # A lost node is then noticed sooner.
            "RAY_grpc_client_keepalive_time_ms": "5000",
            "RAY_grpc_client_keepalive_timeout_ms": "20000",
            "GLOO_SOCKET_IFNAME": "eth0",
            "PROJ_NETWORK": "OFF",
            "TMPDIR": str(home),
            "OMP_NUM_THREADS": "1",
        }
        machines = {}
        for address in (HEAD, *WORKERS):
            machines[address] = Machine(address, home, hidden, environment)
            stack.callback(machines[address].power_off)
        head = machines.pop(HEAD)
        head.run("bash", "-c", 'echo "$0" >~/ray_bootstrap_config.yaml', _fixed_nodes())
        head.start_ray("head", "--num-cpus=0 --include-dashboard=false")
        for worker in machines.values():
            worker.start_ray("worker", "--num-cpus=1")
        yield head, machines
