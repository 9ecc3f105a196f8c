"""`serve`: the app in this process, on uvicorn."""

import gc
import ipaddress
import socket

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from distrec import storage
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.serving.http.app import make_app
from distrec.serving.http.following import Follower
from distrec.serving.http.guard import api_key
from distrec.serving.http.messages import HEAD_BYTES

_PARTING_SECONDS = 10  # for requests under way, once the server is told to stop
_IDLE_SECONDS = 75  # longer than proxies keep a connection, so none is closed as they reuse it


class _Connection(HttpToolsProtocol):
    """uvicorn would hold a URL and headers of any size, before any key is checked."""

    held = 0  # bytes

    def data_received(self, data: bytes | memoryview) -> None:
        self.held += len(data)
        super().data_received(data)
        if self.held > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are larger than {HEAD_BYTES >> 10} KB.")

    def on_headers_complete(self) -> None:
        self.held = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.held = 0
        super().on_body(body)


def configured(follower: Follower, key: bytes | None) -> uvicorn.Config:
    return uvicorn.Config(
        make_app(follower, key),
        http=_Connection,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_PARTING_SECONDS,
    )


def serve(
    run: storage.Location,
    host: str,
    port: int,
    catalogue: storage.Location | None,
    progress: Progress,
) -> None:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise DistrecError(f'--host "{host}" is not an address: {error}.') from None
    key = api_key(None if ipaddress.ip_address(address[0]).is_loopback else f"--host {host}")
    gc.freeze()  # or each collection would stall all requests to walk the libraries' objects
    follower = Follower(run, catalogue, progress)
    config = configured(follower, key)
    try:
        listener = socket.create_server(address, family=family, backlog=config.backlog)
    except OSError as error:
        raise DistrecError(f"{error.strerror}. Choose another --port or --host.") from None
    with listener:
        name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        url = f"http://{name}:{listener.getsockname()[1]}"
        progress.note(f"Serving {follower.served.name} at {url}, with its manual at {url}/docs.")
        uvicorn.Server(config).run([listener])
