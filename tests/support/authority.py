"""A real RFC 3161 authority, made of `openssl ts`, that can also be served on loopback."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

_NEW_CERTIFICATE = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
_CONFIG = """\
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


class Authority:
    def __init__(self, folder, settings=""):
        if not shutil.which("openssl"):
            pytest.skip("needs openssl")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.root = folder, folder / "ca.pem"
        self.openssl(f"{_NEW_CERTIFICATE} -keyout ca.key -out ca.pem -subj /CN=Root -addext keyUsage=keyCertSign")
        self.openssl(
            f"{_NEW_CERTIFICATE} -keyout tsa.key -out tsa.pem -subj /CN=Authority -CA ca.pem -CAkey ca.key "
            "-addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=critical,timeStamping"
        )
        (folder / "tsa.cnf").write_text(_CONFIG + settings)

    def openssl(self, words):
        return subprocess.run(["openssl", *words.split()], cwd=self.folder, capture_output=True, check=True).stdout

    def answer(self, request, options=""):
        (self.folder / "query.tsq").write_bytes(request)
        return self.openssl(f"ts -reply -config tsa.cnf -queryfile query.tsq {options}")

    def served(self):
        return serving(lambda request: (200, {}, self.answer(request)))


@contextmanager
def serving(respond):
    """Yields a loopback URL. `respond` maps a POST's body to a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers, body = respond(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/tsr"
        finally:
            server.shutdown()
            thread.join()
