"""The real client against a Hub on loopback. It reads its settings at import, so each command is a process."""

import base64
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from samples import python, random_model

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        repos, parts = self.server.repos, self.path.partition("?")[0].strip("/").split("/")
        name = "/".join(parts[2:4] if parts[0] == "api" else parts[:2])
        if name == "some/gated":
            self.answer(403, X_Error_Code="GatedRepo")
        elif name not in repos:
            self.answer(404, X_Error_Code="RepoNotFound")
        elif parts[0] == "api":
            self.answer(200, {"id": name, "private": repos[name]["private"]})
        elif parts[3] not in ("main", "v1", COMMIT):
            self.answer(404, X_Error_Code="RevisionNotFound")
        elif (content := repos[name].get(parts[4])) is None:
            self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        else:
            self.answer(200, content, X_Repo_Commit=COMMIT, ETag=f'"{hashlib.sha256(content).hexdigest()}"')

    do_HEAD = do_GET

    def do_POST(self):
        body, repos = self.rfile.read(int(self.headers["Content-Length"])), self.server.repos
        home = f"http://127.0.0.1:{self.server.server_port}"
        if self.path.endswith("/create"):
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            repos.setdefault(name, {"private": asked.get("private") or asked.get("visibility") == "private"})
            self.answer(200, {"url": f"{home}/{name}"})
        elif "/preupload/" in self.path:
            files = [
                {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in json.loads(body)["files"]
            ]
            self.answer(200, {"files": files})
        elif "/commit/" in self.path:
            name = "/".join(self.path.split("/")[3:5])
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            repos[name] |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            self.server.commits += 1
            self.answer(200, {"commitUrl": f"{home}/{name}/commit/{COMMIT}", "commitOid": COMMIT})
        else:
            self.answer(200, {})


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos, server.commits = {}, 0
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
    environment |= {"HF_TOKEN": "hf_test", "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "*"}
    server.ttc = lambda *arguments: python("-m", "ttc_tools", *arguments, env=environment)
    server.stop = lambda: (server.shutdown(), server.server_close())
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    random_model().save("mine.safetensors")
    yield server
    server.stop()


def test_push_then_pull_then_work_offline(hub, tmp_path):
    pushed = hub.ttc("push", tmp_path / "mine.safetensors", "some/repo")
    assert pushed.returncode == 0, pushed.stderr
    repo = hub.repos["some/repo"]
    assert (hub.commits, repo.pop("private")) == (1, True)
    assert repo["model.safetensors"] == (tmp_path / "mine.safetensors").read_bytes()
    assert b"library_name: ttc-tools" in repo["README.md"]
    assert not any(tmp_path.name.encode() in content for content in repo.values())

    assert hub.ttc("pull", "some/repo@v1").returncode == 0
    online = hub.ttc("info", "some/repo", "--json")
    assert json.loads(online.stdout)["sha256"] == random_model().manifest.sha256
    hub.stop()
    assert hub.ttc("info", "some/repo", "--json").stdout == online.stdout
    assert "some/repo" in hub.ttc("list").stdout
    assert "cannot reach the Hub" in hub.ttc("info", "some/other").stderr


def test_nothing_goes_to_a_public_repo_unasked(hub):
    hub.repos["some/open"] = {"private": False}
    assert "is public" in hub.ttc("push", "mine.safetensors", "some/open").stderr
    assert hub.commits == 0
    assert hub.ttc("push", "mine.safetensors", "some/open", "--public").returncode == 0


def test_public_is_never_claimed_for_a_private_repo(hub):
    hub.repos["some/closed"] = {"private": True}
    run = hub.ttc("push", "mine.safetensors", "some/closed", "--public")
    assert (run.returncode, hub.commits) == (1, 0)
    assert "is private" in run.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("some/missing", "no such repo"),
        ("some/gated", "is gated"),
        ("some/empty", "has no model.safetensors"),
        ("some/empty@v9", "no such revision"),
        ("some/junk", "not a safetensors file"),
        ("runs/typo", "no such bundle file"),
        ("some/typo.safetensors", "no such bundle file"),
    ],
)
def test_each_failure_has_its_own_line(name, words, hub, tmp_path):
    (tmp_path / "runs").mkdir()
    hub.repos |= {"some/empty": {}, "some/junk": {"model.safetensors": b"junk"}}
    run = hub.ttc("info", name)
    assert run.returncode == 1
    assert words in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr
