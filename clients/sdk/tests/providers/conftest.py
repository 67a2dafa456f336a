"""Real provider packages in cached virtual environments, and real servers on loopback for them to talk to."""

import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import servers
from worker import CATALOG, REQUIRED, TAKES_NONE, Server, declare

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HERE = Path(__file__).parent
RECIPES = HERE.parent.parent / "environment"
SQL = {"sql": REQUIRED, "conn_id": TAKES_NONE, "parameters": TAKES_NONE}


def environment(release):
    """Made as a worker makes one, but without compiling thousands of modules that no test imports."""
    folder = CACHE / "dagwind" / f"providers-{release}"
    lists = [HERE / f"{release}.txt", RECIPES / "always.txt", RECIPES / "companions.txt"]
    recipe, stamp = "".join(file.read_text() for file in lists), folder / "recipe.txt"
    if not stamp.exists() or stamp.read_text() != recipe:
        uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        subprocess.run([uv, "venv", "-q", "--clear", "--no-project", "--python", sys.executable, folder], check=True)
        install = [uv, "pip", "install", "-q", "--python", folder, "--overrides", RECIPES / "overrides.txt"]
        install += ["SQLAlchemy<2.1", *(f"--requirement={file}" for file in lists)]
        subprocess.run(install, check=True, env={"UV_SYSTEM_CERTS": "true"} | os.environ)
        stamp.write_text(recipe)
    return folder


@pytest.fixture(scope="session", params=["2025", "latest"])
def server(request):
    folder = environment(request.param)
    catalog = [*CATALOG, declare("SQLExecuteQueryOperator", "action", SQL, {"sql": "sql"}, [".sql"])]
    server = Server(folder / "bytecode", folder / "bin/python", catalog)
    yield server
    server.close()


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as url:
        address = {"host": "127.0.0.1", "port": urlsplit(url).port}
        yield {"conn_type": "postgres", "login": "postgres", "schema": "postgres", **address}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    program = Path(os.environ.get("DAGWIND_TEST_SERVERS", CACHE / "dagwind-test-servers"), "minio/bin/minio")
    assert program.exists(), "run `scripts/test-servers minio`"
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{servers.free_port()}"
    settings = {"HOME": str(folder), "MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": "testsecret"}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")

    def is_ready():
        try:
            return urllib.request.urlopen(f"http://{address}/minio/health/cluster")
        except OSError:
            return False

    with servers.process([program, "server", "--address", address, folder / "data"], folder / "log", env=settings):
        servers.wait_until("MinIO", is_ready)
        extra = json.dumps({"endpoint_url": f"http://{address}", "region_name": "us-east-1"})
        yield {"conn_type": "aws", "login": "testkey", "password": "testsecret", "extra": extra}


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {"path": self.path, "body": body, "login": self.headers["Authorization"], "team": self.headers["Team"]}
        self.send_response(404 if self.path == "/missing" else 200)
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())

    do_POST = do_GET


@pytest.fixture(scope="session")
def http():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as web:
        threading.Thread(target=web.serve_forever).start()
        login = {"login": "u", "password": "p", "extra": '{"Team": "data"}'}
        yield {"conn_type": "http", "host": "127.0.0.1", "port": web.server_port, **login}
        web.shutdown()
