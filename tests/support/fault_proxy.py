"""An HTTP proxy on the loopback interface that adds latency and faults to a local S3 server."""

import http.client
import socket
import struct
import threading
import time
from contextlib import closing
from enum import StrEnum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

STALL_DURATION_S = 3
CONNECTION_HEADERS = ("transfer-encoding", "content-length", "connection")


class Fault(StrEnum):
    """The faults that the proxy can inject. The value of an error response is its S3 error code."""

    SLOW_DOWN = "SlowDown"
    ACCESS_DENIED = "AccessDenied"
    NO_SUCH_KEY = "NoSuchKey"
    EXPIRED_TOKEN = "ExpiredToken"
    INVALID_ACCESS_KEY = "InvalidAccessKeyId"
    ARCHIVED = "InvalidObjectState"
    INTERNAL_ERROR = "InternalError"
    CONFLICT = "ConditionalRequestConflict"
    CLOCK_SKEW = "RequestTimeTooSkewed"
    KMS_DISABLED = "KMS.DisabledException"
    THROTTLING = "ThrottlingException"
    ACCOUNT_DISABLED = "AllAccessDisabled"
    RESET = "reset"
    """Reset the connection after the server has executed the request, which is the harder case for a write."""
    STALL = "stall"
    """Send half of the body, then nothing for STALL_DURATION_S."""
    TRUNCATED_BODY = "truncated_body"
    """Send half of the body, then close the connection."""


HTTP_STATUS_BY_FAULT = {
    Fault.SLOW_DOWN: 503,
    Fault.ACCESS_DENIED: 403,
    Fault.NO_SUCH_KEY: 404,
    Fault.EXPIRED_TOKEN: 400,
    Fault.INVALID_ACCESS_KEY: 403,
    Fault.ARCHIVED: 403,
    Fault.INTERNAL_ERROR: 500,
    Fault.CONFLICT: 409,
    Fault.CLOCK_SKEW: 403,
    Fault.KMS_DISABLED: 400,
    Fault.THROTTLING: 400,
    Fault.ACCOUNT_DISABLED: 403,
}
TRANSIENT_FAULTS = (Fault.SLOW_DOWN, Fault.RESET, Fault.STALL, Fault.TRUNCATED_BODY)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Disable the request log on stderr."""

    def handle_request(self):
        """Forward the request to the upstream server, or respond with the fault that the proxy selects."""
        proxy = self.server
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(self.path)
        proxy.requests.append((self.command, path))
        proxy.last_request_headers = self.headers
        fault = proxy.select_fault(self.command, path)
        time.sleep(proxy.delay_s)
        if fault in HTTP_STATUS_BY_FAULT:
            body = f"<Error><Code>{fault}</Code><Message>{proxy.error_message}</Message></Error>".encode()
            self.write_response(HTTP_STATUS_BY_FAULT[fault], [], body)
            return

        status, headers, body = self.forward_request(request_body)
        self.close_connection = fault is not None
        if fault == Fault.RESET:
            # A linger time of 0 makes close() send RST.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        self.write_response(status, headers, body, truncate=fault is not None)
        if fault == Fault.STALL:
            time.sleep(STALL_DURATION_S)

    def forward_request(self, request_body):
        """Send the request with `request_body` upstream, and return the status, headers and body of the response."""
        request_headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection(self.server.upstream_address)) as connection:
            connection.request(self.command, self.path, request_body, request_headers)
            response = connection.getresponse()
            headers = [(name, value) for name, value in response.getheaders() if name.lower() not in CONNECTION_HEADERS]
            return response.status, headers, response.read()

    def write_response(self, status, headers, body, *, truncate=False):
        """Send a response. With `truncate`, declare the full length of `body` but send only its first half."""
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if truncate else body)

    do_GET = do_PUT = do_POST = do_DELETE = handle_request


class FaultProxy(ThreadingHTTPServer):
    """Forwards the requests for `url` to `upstream_url`, each after `delay_s`. Use it as a context manager.

    Set `select_fault` to a function of the method and path that returns a Fault or None. `requests` records the
    (method, path) of every request. `error_message` is the Message of each error response.
    """

    request_queue_size = 128

    def __init__(self, upstream_url, delay_s=0.0):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.upstream_address = urlsplit(upstream_url).netloc
        self.delay_s = delay_s
        self.requests = []
        self.last_request_headers = {}
        self.error_message = "injected fault"
        self.select_fault = lambda method, path: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def handle_error(self, *_):
        """Ignore connection errors, because tests kill clients during requests."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
