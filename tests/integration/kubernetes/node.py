"""Starts etcd and kube-apiserver in a folder, and plays their one node until its input closes.

It schedules every pod and runs its containers' commands as processes. The image `missing` cannot be pulled, a pod
with a node selector fits nowhere, a container that dies of SIGKILL counts as out of memory, and the containers of a
pod that is deleted by force go on running, as they would on a node that is cut off.
"""

import base64
import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from datetime import UTC, datetime

PROGRAMS, DAGWIND_FOLDER = sys.argv[1:]
FOLDER = tempfile.mkdtemp(prefix="dagwind-test-kubernetes-")
TOKEN = "test-token"
containers = {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_control_plane():
    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], check=True, capture_output=True)

    def start(program, arguments):
        with open(f"{program}.log", "w") as log:
            command = [f"{PROGRAMS}/{program}", *arguments.split()]
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    openssl("genrsa -out sa.key 2048")
    openssl(
        "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    with open("tokens.csv", "w") as tokens:
        tokens.write(f"{TOKEN},admin,1,system:masters\n")
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = start(
        "etcd",
        f"--data-dir etcd --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}"
        f" --initial-advertise-peer-urls {peer} --initial-cluster default={peer}",
    )
    apiserver = start(
        "kube-apiserver",
        f"--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={PORT}"
        " --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key"
        " --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24"
        f" --service-account-issuer={URL} --service-account-key-file=sa.key --service-account-signing-key-file=sa.key"
        " --disable-admission-plugins=ServiceAccount --kubelet-preferred-address-types=InternalIP",
    )
    return [apiserver, etcd]


def request(method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
    data = body and json.dumps(body).encode()
    return OPENER.open(urllib.request.Request(URL + path, data, headers, method=method))


def call(method, path, body=None):
    """Gives nothing if the object is gone."""
    try:
        with request(method, path, body) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        if error.code in (404, 409):
            return None
        raise RuntimeError(error.read()) from None


def await_ready(path):
    for _ in range(900):
        try:
            return request("GET", path).close()
        except OSError:
            time.sleep(0.1)
    with open("kube-apiserver.log") as log:
        sys.exit(f"{path} is not ready:\n{log.read()[-3000:]}")


class Container:
    def __init__(self, pod, spec):
        self.name, self.lines, self.ended = spec["name"], [], threading.Event()
        home = tempfile.mkdtemp(dir=FOLDER)
        variables = {"PATH": f"{DAGWIND_FOLDER}:{os.environ['PATH']}", "HOME": home}

        def expand(text):
            text = re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)
            for mount in spec.get("volumeMounts", ()):
                os.makedirs(volume := f"{FOLDER}/{pod.uid}/{mount['name']}", exist_ok=True)
                text = text.replace(mount["mountPath"], volume)
            return text

        for entry in spec.get("env", ()):
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                secret = call("GET", f"/api/v1/namespaces/{pod.namespace}/secrets/{source['name']}")
                variables[entry["name"]] = base64.b64decode(secret["data"][source["key"]]).decode() if secret else ""
            else:
                variables[entry["name"]] = expand(entry.get("value", ""))
        command = [expand(word) for word in spec.get("command", []) + spec.get("args", [])]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, env=variables, cwd=home, start_new_session=True, **streams)
        containers[pod.namespace, pod.name, self.name] = self
        threading.Thread(target=self.keep_log, daemon=True).start()

    def keep_log(self):
        reader = threading.Thread(target=self.read, daemon=True)
        reader.start()
        self.process.wait()
        self.send(signal.SIGKILL, whole_group=True)
        reader.join()
        self.ended.set()

    def read(self):
        for line in self.process.stdout:
            self.lines.append((datetime.now(UTC), line))

    def send(self, number, whole_group=False):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number) if whole_group else self.process.send_signal(number)

    def stop(self, grace):
        self.send(signal.SIGTERM)
        if not self.ended.wait(grace):
            self.send(signal.SIGKILL)
            self.ended.wait()

    def status(self):
        code = self.process.returncode
        if not self.ended.is_set():
            return status_of(self.name, {"running": {}})
        reason = {0: "Completed", -signal.SIGKILL: "OOMKilled"}.get(code, "Error")
        return status_of(self.name, {"terminated": {"exitCode": code if code >= 0 else 128 - code, "reason": reason}})


def status_of(name, state):
    return {"name": name, "state": state, "ready": False, "restartCount": 0, "image": "", "imageID": ""}


class Pod:
    def __init__(self, manifest):
        self.namespace, self.name, self.uid = (manifest["metadata"][key] for key in ("namespace", "name", "uid"))
        self.spec, self.path = manifest["spec"], f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.is_deleted = threading.Event()
        threading.Thread(target=self.live, daemon=True).start()

    def report(self, **status):
        call("PATCH", f"{self.path}/status", {"status": status})

    def live(self):
        if self.spec.get("nodeSelector"):
            why = {"reason": "Unschedulable", "message": "0/1 nodes are available"}
            return self.report(conditions=[{"type": "PodScheduled", "status": "False", **why}])
        call("POST", f"{self.path}/binding", {"metadata": {"name": self.name}, "target": {"name": "node"}})
        main = self.spec["containers"][0]
        if main["image"] == "missing":
            waiting = {"waiting": {"reason": "ErrImagePull", "message": "pull access denied for missing"}}
            self.report(containerStatuses=[status_of(main["name"], waiting)])
            self.is_deleted.wait()
            self.report(phase="Failed")
        else:
            self.run()
        self.is_deleted.wait()
        call("DELETE", self.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})

    def run(self):
        sidecars = [Container(self, spec) for spec in self.spec.get("initContainers", ())]
        # A real container takes far longer to start than a shell does to set a trap.
        for sidecar in sidecars:
            while not catches_term(sidecar.process.pid):
                time.sleep(0.01)
        main = Container(self, self.spec["containers"][0])

        def report(phase):
            statuses = [sidecar.status() for sidecar in sidecars]
            self.report(phase=phase, containerStatuses=[main.status()], initContainerStatuses=statuses)

        report("Running")
        while not (main.ended.wait(0.02) or self.is_deleted.is_set()):
            pass
        for container in (main, *sidecars):
            container.stop(self.spec["terminationGracePeriodSeconds"])
        report("Failed" if main.process.returncode else "Succeeded")


def catches_term(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"SigCgt:\s*(\w+)", status.read())[1], 16) >> (signal.SIGTERM - 1) & 1


class Logs(http.server.BaseHTTPRequestHandler):
    """Like a real node now and then, it ends a followed log early: after two new lines."""

    def do_GET(self):
        url = urllib.parse.urlparse(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        container = containers.get(tuple(url.path.split("/")[2:]))
        self.send_response(200 if container else 400)
        self.end_headers()
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z"))
        sent, limit = 0, container and len(container.lines) + 2
        while container:
            is_last = container.ended.is_set() or query.get("follow") != "true" or sent >= limit
            for moment, line in container.lines[sent:]:
                sent += 1
                stamp = f"{moment:%FT%T.%f}000Z ".encode() if query.get("timestamps") == "true" else b""
                self.wfile.write(stamp + line if moment >= since else b"")
            if is_last:
                return
            container.ended.wait(0.02)

    def log_message(self, *arguments):
        pass


def register_node():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Logs)
    server.handle_error = lambda *arguments: None
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.crt", "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.shutdown_request = close_in_order
    threading.Thread(target=server.serve_forever, daemon=True).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_address[1]}},
    }
    call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})


def close_in_order(connection):
    with contextlib.suppress(OSError):
        connection.unwrap()
    connection.close()


def define_spark_applications():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta2", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
    names = {"kind": "SparkApplication", "plural": "sparkapplications"}
    metadata = {
        "name": "sparkapplications.sparkoperator.k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, test only"},
    }
    spec = {"group": "sparkoperator.k8s.io", "scope": "Namespaced", "names": names, "versions": [version]}
    call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": metadata, "spec": spec})
    await_ready("/apis/sparkoperator.k8s.io/v1beta2/sparkapplications")


def run_pods():
    pods = {}
    for line in request("GET", "/api/v1/pods?watch=true&resourceVersion=0&timeoutSeconds=86400"):
        manifest = json.loads(line)["object"]
        metadata = manifest["metadata"]
        if metadata["uid"] not in pods:
            pods[metadata["uid"]] = Pod(manifest)
        if metadata.get("deletionGracePeriodSeconds"):
            pods[metadata["uid"]].is_deleted.set()


os.chdir(FOLDER)
PORT = free_port()
URL = f"https://127.0.0.1:{PORT}"
control_plane = start_control_plane()
try:
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile="tls.crt"))
    OPENER = urllib.request.build_opener(https, urllib.request.ProxyHandler({}))
    await_ready("/readyz")
    register_node()
    define_spark_applications()
    threading.Thread(target=run_pods, daemon=True).start()
    print(json.dumps({"url": URL, "token": TOKEN, "certificate": f"{FOLDER}/tls.crt"}), flush=True)
    sys.stdin.read()
finally:
    # Threads lose their connections from here on.
    threading.excepthook = lambda error: None
    for process in [*(container.process for container in containers.values()), *control_plane]:
        process.kill()
        process.wait()
    shutil.rmtree(FOLDER, ignore_errors=True)
