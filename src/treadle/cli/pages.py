"""The commands that run a web server until Ctrl-C: `label` and `serve`."""

import os
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import treadle
from treadle import files, web
from treadle.config.pages import LabelOptions, ServeOptions
from treadle.engine.signals import on_stop_signal
from treadle.errors import UserError
from treadle.messages import count, escape_controls, log

TOKEN_VARIABLE, SHORTEST_TOKEN = "TREADLE_TOKEN", 12
NOT_SERVED = ("out", "format", "every", "wait", "overwrite", "track", "line", "zone", "explain", "box")


def label(job: str, folder: str, json: bool = False, **given: Any) -> None:
    options = LabelOptions.parse(given)
    if options.next is None:
        if json:
            raise UserError("--json prints the pictures that --next chooses. Add --next N.")
        web.require("The labelling page")
    from treadle.labelling.session import Session  # It imports torch.

    if options.next is None:
        _run_page(job, Path(folder).expanduser(), options)
        return
    paths = list(map(str, Session(job, Path(folder).expanduser(), options).choose_next(options.next)))
    print(files.to_json({"next": paths}) if json else "\n".join(map(escape_controls, paths)))


def _run_page(job: str, folder: Path, options: LabelOptions) -> None:
    from treadle.labelling.background import Background
    from treadle.labelling.session import Session
    from treadle.web import hosting, labelling

    session, token = Session(job, folder, options), hosting.new_token()
    with session.claimed(), hosting.listen(hosting.LOOPBACK, options.port) as listener:
        address = hosting.address_of(listener, token)
        log.info(f"Labels go to {session.out}. Ctrl-C ends this, and the same command goes on.")
        print(address, flush=True)
        if options.browser:
            threading.Thread(target=_open_browser, args=[address], daemon=True).start()
        with Background(session).running():
            _run(labelling.application(session, token), listener)
        session.write()
    log.info(f"{count(sum(map(len, session.book.done().values())), 'picture')} labelled. Next: {session.command()}")


def serve(model: str, **given: Any) -> None:
    web.require("serve")
    from treadle.web import hosting, serving

    options = ServeOptions.parse({name: given.pop(name) for name in ServeOptions.model_fields if name in given})
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token and len(token) < SHORTEST_TOKEN:
        raise UserError(f"{TOKEN_VARIABLE} is easy to guess. Give it {SHORTEST_TOKEN} letters or more.")
    new_token = hosting.new_token() if options.host is not None and not token else None
    app = serving.application(treadle.load(model), given, options, token or new_token)
    with hosting.listen(options.host or hosting.LOOPBACK, options.port) as listener:
        log.info("Post a picture to /predict, or open this address. Ctrl-C ends the server.")
        print(hosting.address_of(listener, new_token), flush=True)
        _run(app, listener)


def _run(app: Any, listener: socket.socket) -> None:
    from treadle.web import hosting

    # The server hears signals itself, and sends them on once it has stopped.
    server = hosting.server_for(app)
    with on_stop_signal(lambda number: server.handle_exit(number, None), second_ends=False):
        server.run([listener])


def _open_browser(address: str) -> None:
    """Open the page, unless that would start a text browser in this terminal."""
    with suppress(webbrowser.Error):
        if type(webbrowser.get()) not in (webbrowser.GenericBrowser, webbrowser.Elinks):
            webbrowser.open(address)
