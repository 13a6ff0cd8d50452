"""`foveal serve`."""

import signal
import sys
from pathlib import Path
from threading import Thread

import click

from foveal.cli import options
from foveal.cli.terminal import print_message
from foveal.errors import FovealError

_LOOPBACK_ADDRESS = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 2


@click.command(epilog="With OUTPUT_DIRECTORY, it opens the results that a command wrote there.")
@click.argument("output_directory", required=False, type=options.PATH)
@click.option(
    "--workspace",
    type=options.PATH,
    metavar="DIR",
    envvar="FOVEAL_WORKSPACE",
    help="Where runs and corrections are stored; by default, in the user's data directory.",
)
@click.option("--port", default=8765, type=click.IntRange(0, 65535), help="0 uses any free port.")
@options.model(multiple=True, help="A model file to use for its task. May be repeated.")
@options.threads
@click.option("--browser/--no-browser", default=True, help="Open a browser, if run in a terminal.")
def serve(
    output_directory: Path | None,
    workspace: Path | None,
    port: int,
    model: tuple[Path, ...],
    threads: int | None,
    browser: bool,
) -> None:
    """Run, review and correct in a browser, on this computer only."""
    import socket

    import uvicorn

    from foveal.runtime.model import ModelFile
    from foveal.web.app import create_app
    from foveal.web.dependencies import open_server_state
    from foveal.web.workspace import get_default_workspace_path

    model_paths = {ModelFile.from_path(path).card.task: path.absolute() for path in model}
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise FovealError(f"port {port} is in use, or not allowed: pass another --port") from error
    # Connections inherit it. Without it, each response body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(signal, "SIGHUP"):  # sent when the terminal closes
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    workspace = workspace or get_default_workspace_path()
    with listener, open_server_state(workspace, model_paths, threads) as state:
        url = f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/#token={state.token}"
        if output_directory:
            runs = state.manager.open_output_directory(output_directory)
            url += f"&run={runs[0].run.id}" if len(runs) == 1 else "&page=runs"
        config = uvicorn.Config(
            create_app(state),
            log_level="warning",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        print_message(f"Foveal is at {url} until you press Ctrl-C")
        print_message(f"Runs and corrections are stored in {state.workspace.path}")
        if browser and sys.stderr.isatty():
            arguments = [url, state.workspace.temporary_directory]
            Thread(target=_open_browser, args=arguments, daemon=True).start()
        uvicorn.Server(config).run([listener])


def _open_browser(url: str, private_directory: Path) -> None:
    """Open `url` through a private file, since other users can read a browser's command line."""
    import html
    import webbrowser

    path = private_directory / "open.html"
    path.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">', "utf-8")
    webbrowser.open(path.as_uri())
