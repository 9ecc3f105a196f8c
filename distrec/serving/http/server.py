"""`serve`: the app in this process, on uvicorn."""

import gc
import ipaddress
import socket

import uvicorn

from distrec import storage
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.serving.http.app import make_app
from distrec.serving.http.following import Follower
from distrec.serving.http.guard import api_key

_PARTING_SECONDS = 10  # for requests under way, once the server is told to stop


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
    config = uvicorn.Config(
        make_app(follower, key),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_PARTING_SECONDS,
    )
    try:
        listener = socket.create_server(address, family=family, backlog=config.backlog)
    except OSError as error:
        raise DistrecError(f"{error.strerror}. Choose another --port or --host.") from None
    with listener:
        name = f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        progress.note(f"Serving {follower.served.name} at {url}, with its manual at {url}/docs.")
        uvicorn.Server(config).run([listener])
