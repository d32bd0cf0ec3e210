"""A stand-in for the Hugging Face Hub on loopback: serves folders, counts bytes, injects faults.

with FakeHub() as hub:
    hub.add("org/name", folder)
    subprocess.run([...], env=os.environ | hub.environment(tmp_path))
    assert hub.bytes_served("model.safetensors") < size
"""

import contextlib
import hashlib
import json
import re
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

FILE_ROUTE = re.compile(r"/(?P<name>.+?)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
API_ROUTE = re.compile(r"/api/models/(?P<name>.+?)/revision/(?P<revision>[^/]+)")


@dataclass
class Request:
    method: str
    host: str
    path: str
    authorization: str | None
    at_cdn: bool


@dataclass
class Fault:
    """Spoils the next `times` requests whose path ends with `file`."""

    file: str = ""
    times: int = 1
    at_least: int = 0  # If set, only GETs for this many bytes or more.
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""  # Goes with `status`.
    chunked: bool = False  # Send that without saying its length.
    cut_after: int | None = None  # Bytes of the body to send before hanging up.
    hold: bool = False  # At `cut_after`, wait for `release` and then carry on instead.
    drip: float = 0  # Until `release`, send one byte every so many seconds.
    shift: int = 0  # Answer with a range that starts this much later than the one asked for.
    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Model:
    folders: dict[str, Path] = field(default_factory=dict)  # By commit.
    branches: dict[str, str] = field(default_factory=dict)


class FakeHub:
    """Like the real Hub by default: weights lie behind a redirect to a CDN on another port."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.cdn = True
        self.ranges = True
        self.api = True
        self.commit_header = True
        self.serves_commits = True  # False: only branch names work in a URL.
        self.error_codes = True
        self.missing_status = 404
        self.token: str | None = None  # If set, every model is gated.
        self.signature = "1"  # Change it to make the CDN's addresses expire.
        self.headers: dict[str, str] = {}  # Every answer has these, whatever it would say.
        self.faults: list[Fault] = []
        self.requests: list[Request] = []
        self.served: list[tuple[str, int, int]] = []  # File, begin and end of each body.
        self.models: dict[str, Model] = {}
        self.lock = threading.Lock()
        self._servers = [_Server(self, is_cdn) for is_cdn in (False, True)]
        if tls:
            for server in self._servers:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
        host = "https://127.0.0.1" if tls else "http://127.0.0.1"
        self.url, self.cdn_url = (f"{host}:{server.server_port}" for server in self._servers)

    def __enter__(self) -> Self:
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for fault in self.faults:
            fault.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add(self, name: str, folder: Path, branch: str = "main") -> str:
        """Serves a folder as a new commit at the head of a branch, and returns the commit."""
        model = self.models.setdefault(name, Model())
        commit = hashlib.sha1(f"{name} {len(model.folders)}".encode()).hexdigest()
        model.folders[commit] = Path(folder)
        model.branches[branch] = commit
        return commit

    def inject(self, **settings: Any) -> Fault:
        self.faults.append(Fault(**settings))
        return self.faults[-1]

    def environment(self, home: Path) -> dict[str, str]:
        """Variables that point a process at this hub, with caches of its own under `home`."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home / "huggingface"),
            "HF_HUB_CACHE": str(home / "huggingface" / "hub"),
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": str(home / "huggingface" / "token"),
            "FLORET_HOME": str(home / "floret"),
            "no_proxy": "127.0.0.1",
        }

    def ranges_served(self, file: str) -> list[tuple[int, int]]:
        return sorted((begin, end) for name, begin, end in self.served if name == file)

    def bytes_served(self, file: str | None = None) -> int:
        """Of one file, or of all."""
        return sum(end - begin for name, begin, end in self.served if file in (name, None))

    def forget_traffic(self) -> None:
        self.requests.clear()
        self.served.clear()

    def take_fault(self, path: str, body_size: int) -> Fault | None:
        with self.lock:
            for fault in self.faults:
                if fault.times > 0 and path.endswith(fault.file) and body_size >= fault.at_least:
                    fault.times -= 1
                    return fault
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, hub: FakeHub, is_cdn: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hub = hub
        self.is_cdn = is_cdn


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # Tests kill their clients.
            super().handle()

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        hub, at_cdn = self.server.hub, self.server.is_cdn
        url = urlsplit(self.path)
        authorization = self.headers["Authorization"]
        request = Request(self.command, self.headers["Host"], url.path, authorization, at_cdn)
        hub.requests.append(request)
        route = (hub.api and API_ROUTE.fullmatch(url.path)) or FILE_ROUTE.fullmatch(url.path)
        if (fault := hub.take_fault(url.path, 0)) and fault.status:
            return self.reply(fault.status, fault.headers, fault.body, chunked=fault.chunked)
        if at_cdn and (url.query != hub.signature or self.command != "GET"):
            return self.reply(403)
        if not route:
            return self.reply(hub.missing_status)
        if (model := hub.models.get(route["name"])) is None:
            return self.refuse(401 if hub.error_codes else hub.missing_status, "RepoNotFound")
        if hub.token and not at_cdn and authorization != f"Bearer {hub.token}":
            return self.refuse(403 if authorization else 401, "GatedRepo")
        revision = unquote(route["revision"])
        commit = model.branches.get(revision, revision if hub.serves_commits or at_cdn else "")
        if commit not in model.folders:
            return self.refuse(hub.missing_status, "RevisionNotFound")
        if route.re is API_ROUTE:
            files = [{"rfilename": path.name} for path in model.folders[commit].iterdir()]
            return self.reply(200, body=json.dumps({"sha": commit, "siblings": files}).encode())
        return self.serve_file(route["name"], commit, unquote(route["file"]))

    def serve_file(self, name: str, commit: str, file: str) -> None:
        hub, at_cdn = self.server.hub, self.server.is_cdn
        path = hub.models[name].folders[commit] / file
        headers = {"X-Repo-Commit": commit} if hub.commit_header and not at_cdn else {}
        if not path.is_file():
            return self.refuse(hub.missing_status, "EntryNotFound", headers)
        size = path.stat().st_size
        headers["ETag"] = '"' + hashlib.sha1(f"{commit} {file}".encode()).hexdigest() + '"'
        if hub.cdn and not at_cdn and file.endswith(".safetensors"):
            location = f"{hub.cdn_url}/{name}/resolve/{commit}/{file}?{hub.signature}"
            return self.reply(302, headers | {"Location": location, "X-Linked-Size": str(size)})
        if self.command == "HEAD":
            return self.reply(200, headers, length=size)
        return self.serve_bytes(path, file, headers)

    def serve_bytes(self, path: Path, file: str, headers: dict[str, str]) -> None:
        hub, size = self.server.hub, path.stat().st_size
        asked = hub.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        begin, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        fault = hub.take_fault(file, end - begin) or Fault()
        if fault.status:
            return self.reply(fault.status, fault.headers, fault.body, chunked=fault.chunked)
        begin += fault.shift
        if asked:
            headers["Content-Range"] = f"bytes {begin}-{end - 1}/{size}"
        self.reply(206 if asked else 200, headers, length=end - begin)
        while fault.drip and begin < end and not fault.release.wait(fault.drip):
            self.send_range(path, file, begin, begin + 1)
            begin += 1
        if fault.cut_after is None:
            return self.send_range(path, file, begin, end)
        cut = min(begin + fault.cut_after, end)
        self.send_range(path, file, begin, cut)
        fault.reached.set()
        self.close_connection = True
        if fault.hold and fault.release.wait(timeout=300):
            self.send_range(path, file, cut, end)

    def send_range(self, path: Path, file: str, begin: int, end: int) -> None:
        if begin < end:
            self.server.hub.served.append((file, begin, end))
            with path.open("rb") as source:
                self.connection.sendfile(source, begin, end - begin)

    def refuse(self, status: int, code: str, headers: dict[str, str] | None = None) -> None:
        explanation = {"X-Error-Code": code} if self.server.hub.error_codes else {}
        self.reply(status, (headers or {}) | explanation)

    def reply(
        self,
        status: int,
        headers: dict[str, str] | None = None,
        body: bytes = b"",
        length: int = 0,
        chunked: bool = False,
    ) -> None:
        self.send_response(status)
        for key, value in ((headers or {}) | self.server.hub.headers).items():
            self.send_header(key, value)
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
            pieces = [body[at : at + 100] for at in range(0, len(body), 100)]
            body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
        else:
            self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
