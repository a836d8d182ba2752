"""What can be checked of the containers without a Docker engine."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from distributed import Client
from dockerfile_parse import DockerfileParser

from dlinear.stats import precompile
from tests.clusters import PATIENCE, until, write_rows
from tests.conftest import unavailable

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "docker" / "Dockerfile"


def output_of(tool, *args):
    if not shutil.which(tool):
        unavailable(f"{tool} is not on the PATH")
    result = subprocess.run([tool, *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def instructions(name):
    with DOCKERFILE.open("rb") as file:
        structure = DockerfileParser(fileobj=file).structure
    return [each["value"] for each in structure if each["instruction"] == name]


@pytest.fixture(scope="module")
def services():
    compose = ROOT / "docker" / "compose.yaml"
    config = output_of("docker-compose", "--file", compose, "config", "--format", "json")
    return json.loads(config)["services"]


def test_the_linter_finds_nothing():
    assert output_of("dockerfile-utils", "lint", DOCKERFILE) == ""


def test_the_image_runs_as_the_user_that_it_creates():
    (user,) = instructions("USER")
    assert int(user) > 0
    assert f"--uid {user} " in instructions("RUN")[0]


def test_the_image_compiles_every_kernel_as_its_user():
    assert DOCKERFILE.read_text().partition("\nUSER ")[2].count(f"-m {precompile.__name__}\n") == 1
    files = (path for path in (ROOT / "dlinear").rglob("*.py") if "\n@kernel(" in path.read_text())
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files}
    assert set(precompile.compile_kernels()) == modules


def test_what_the_image_copies_exists_and_is_not_ignored():
    rules = DOCKERFILE.with_suffix(".dockerignore").read_text().splitlines()
    kept = [rule.removeprefix("!") for rule in rules if rule.startswith("!")]
    words = [word for copy in instructions("COPY") for word in copy.split()[:-1]]
    sources = [word for word in words if not word.startswith("--")]
    assert "dlinear" in sources
    for source in sources:
        paths = [path for rule in kept for path in ROOT.glob(rule)]
        assert any(path.is_relative_to(ROOT / source) for path in paths), source


def test_the_image_installs_extras_that_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.search(r"dlinear\[(.*?)\]", instructions("RUN")[0])[1].split(",")
    needs = [need for extra in extras for need in project["optional-dependencies"][extra]]
    assert any(need.startswith("jupyterlab") for need in needs)


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


def test_services_share_the_dockerfile_and_the_data_and_stay_unprivileged(services):
    for service in services.values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]) == DOCKERFILE
        assert [(v["source"], v["target"]) for v in service["volumes"]] == [("data", "/data")]
        assert not service.keys() & {"user", "privileged", "cap_add"}


def test_nothing_stops_the_workers_from_scaling(services):
    assert not services["worker"].keys() & {"ports", "container_name"}


class PlainProcesses(ExitStack):
    """Runs the services' commands here, on loopback and on free ports."""

    def __init__(self, services, home):
        super().__init__()
        self.home, self.started = home, []
        published = [port["target"] for each in services.values() for port in each.get("ports", [])]
        with ExitStack() as held:
            listeners = [
                held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in published
            ]
            free = [str(listener.getsockname()[1]) for listener in listeners]
        self._local = dict(zip(map(str, published), free, strict=True))
        self._local |= {"0.0.0.0": "127.0.0.1", "//scheduler": "//127.0.0.1"}
        self._local |= {"--interface": "--host", "eth0": "127.0.0.1"}

    def localised(self, text):
        return re.sub("|".join(map(re.escape, self._local)), lambda m: self._local[m[0]], text)

    def start(self, service):
        options = self._options(service, service["command"])
        # Left to itself, a Dask worker listens on every interface.
        assert {("--host", "127.0.0.1"), ("--ip", "127.0.0.1")} & set(pairwise(options["args"]))
        process = subprocess.Popen(**options, start_new_session=True)
        self.started.append(psutil.Process(process.pid))
        self.callback(self._stop, process)

    def execute(self, service, *command):
        """As `docker compose exec` would."""
        options = self._options(service, command)
        return subprocess.run(**options, capture_output=True, text=True, timeout=PATIENCE)

    def listening_hosts(self):
        family = [each for top in self.started for each in (top, *top.children(recursive=True))]
        sockets = [each for process in family for each in process.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def _options(self, service, command):
        given = service.get("environment", {})
        environment = {
            "PATH": str(Path(sys.executable).parent),
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "JUPYTER_CONFIG_DIR": str(self.home),
            **{name: self.localised(value) for name, value in given.items()},
        }
        return {"args": list(map(self.localised, command)), "env": environment, "cwd": self.home}

    @staticmethod
    def _stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def http_status(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE) as response:
            return response.status
    except HTTPError as error:
        return error.code
    except OSError:
        return None


@pytest.mark.long
def test_the_commands_make_a_working_cluster(services, tmp_path):
    scheduler, worker, notebook = (services[name] for name in ("scheduler", "worker", "notebook"))
    _, *health_check = scheduler["healthcheck"]["test"]
    # The image has a user of its own, but the tests may well run as root.
    (tmp_path / "jupyter_server_config.py").write_text("c.ServerApp.allow_root = True")
    write_rows(tmp_path / "rows", n_files=2, file_rows=500)
    with PlainProcesses(services, tmp_path) as compose:
        compose.start(scheduler)
        until(lambda: compose.execute(scheduler, *health_check).returncode == 0)
        compose.start(notebook)
        for _ in range(n_workers := worker["deploy"]["replicas"]):
            compose.start(worker)

        address = compose.localised(notebook["environment"]["DASK_SCHEDULER_ADDRESS"])
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(n_workers, timeout=PATIENCE)
            command = "dlinear fit linear rows --target y --features a,b --json"
            fit = compose.execute(notebook, *command.split())
            assert fit.returncode == 0, fit.stderr
            assert json.loads(fit.stdout)["n_rows"] == 1000
            did_work = client.run(lambda: "dlinear.stats.summaries.gram" in sys.modules)
            assert any(did_work.values())

        contents = compose.localised("http://127.0.0.1:8888/api/contents")
        assert until(lambda: http_status(contents)) == 403
        server = json.loads(compose.execute(notebook, "jupyter", "server", "list", "--json").stdout)
        assert http_status(f"{contents}?token={server['token']}") == 200
        assert compose.listening_hosts() == {"127.0.0.1"}
