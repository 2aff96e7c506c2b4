"""A stand-in for W&B's server, on loopback, for the real client to talk to.

It keeps each run's history as the real one does: as lines of a file, written at the offsets that
the client names. So a client that starts again from offset 0 overwrites what was there.
"""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


@dataclass
class Run:
    settings: dict = field(default_factory=dict)
    files: dict = field(default_factory=lambda: defaultdict(dict))  # Lines by offset, by name.
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(line) for _, line in sorted(self.files[HISTORY].items())]

    @property
    def summary(self):
        lines = self.files[SUMMARY]
        return json.loads(lines[max(lines)]) if lines else {}

    @property
    def steps(self):
        """Those of the rows of training metrics, in the order in which they arrived."""
        return [row["step"] for row in self.history if "step" in row]


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.artifacts, self.views = {}, [], []
        self.trials = []  # The settings of the runs that a sweep's agent has yet to start.
        self.command = []  # What the sweep has its agent run.
        self.refused = set()  # The names of operations to answer with an error.

    @property
    def variables(self):
        """What points a client at this server."""
        return {"WANDB_MODE": "online", "WANDB_BASE_URL": self.url, "WANDB_API_KEY": "0" * 40}

    def handle_error(self, request, client_address):
        """Killed clients drop their connections."""

    def answer(self, operation, variables):
        project = {"id": "p", "name": "trial", "entity": {"id": "e", "name": "team"}}
        name = variables.get("name")
        match operation:
            case "UpsertBucket":
                run = self.runs.setdefault(name, Run())
                run.settings |= {key: value for key, value in variables.items() if value}
                bucket = {"id": name, "name": name, "displayName": name, "project": project}
                bucket["historyLineCount"] = len(run.files[HISTORY])
                return {"upsertBucket": {"bucket": bucket, "inserted": True}}
            case "RunResumeStatus":
                return {"model": project | {"bucket": self._status(name)}}
            case "CreateRunFiles":
                files = [{"name": n, "uploadUrl": f"{self.url}/upload"} for n in variables["files"]]
                return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                self.artifacts.append(variables["input"])
                sequence = {"latestArtifact": None}
                artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": sequence}
                return {"createArtifact": {"artifact": artifact}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "UpsertView2":
                self.views.append(variables)
                return {"upsertView": {"view": {"id": "v", "name": name}, "inserted": True}}
            case "SweepWithRuns":
                sweep = {"config": json.dumps({"command": self.command}), "runs": {"edges": []}}
                return {"project": {"sweep": sweep}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                return {"agentHeartbeat": {"commands": json.dumps(self._next_trial())}}
        viewer = {"id": "u", "entity": "team", "username": "user", "flags": "{}"}
        return {"viewer": viewer | {"teams": {"edges": []}}, "serverInfo": {"features": []}}

    def _next_trial(self):
        if not self.trials:
            return []
        arguments = {name: {"value": value} for name, value in self.trials.pop().items()}
        return [{"type": "run", "run_id": "trial0", "program": "", "args": arguments}]

    def _status(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        last_line = [json.dumps(row) for row in run.history[-1:]]
        return {
            "id": name,
            "name": name,
            "config": run.settings.get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.files[HISTORY]),
            "historyTail": json.dumps(last_line),
            "eventsLineCount": len(run.files["wandb-events.jsonl"]),
            "eventsTail": "[]",
            "logLineCount": len(run.files["output.log"]),
            "tags": [],
        }

    def stream(self, name, message):
        run = self.runs[name]
        for file, chunk in message.get("files", {}).items():
            run.files[file].update(enumerate(chunk["content"], start=chunk["offset"]))
        run.exit_code = message.get("exitcode", run.exit_code)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self._body())
        if self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], message)
            return self._reply({})
        operation = re.search(r"(?:query|mutation)\s*(\w*)", message["query"])[1]
        if operation in self.server.refused:
            return self._reply({"errors": [{"message": "permission denied"}]}, status=403)
        return self._reply({"data": self.server.answer(operation, message.get("variables") or {})})

    def do_PUT(self):
        self._body()
        self._reply({})

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def _reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
