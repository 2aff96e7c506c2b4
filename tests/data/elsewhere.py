"""Shards as other tools write them, and a server that mistreats its clients."""

import io
import random
import tarfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import soundfile


def flac(samples, rate=16000):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, format="FLAC")
    return content.getvalue()


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


@contextmanager
def serving(folder, *, ranges=True, signature=""):
    """Yields the server. It refuses some requests, and cuts most others off part-way."""
    rng = random.Random(0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, query = self.path[1:].partition("?")
            server.requests += 1
            if query != server.signature or not (folder / name).exists():
                return self.send_error(403 if query != server.signature else 404)
            if server.requests % 7 == 0:
                return self.send_error(503) if server.requests % 2 else None
            content = (folder / name).read_bytes()
            start = int(self.headers["Range"][len("bytes=") : -1]) if ranges else 0
            self.send_response(206 if ranges else 200)
            if ranges:
                self.send_header(
                    "Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}"
                )
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[start:][: rng.randrange(len(content) * 5 // 4)])
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.signature = 0, signature
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
