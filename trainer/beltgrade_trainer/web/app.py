"""The API and the web app, as one ASGI application."""

import mimetypes
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from sqlalchemy.exc import OperationalError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.errors import NotFound, Outdated
from beltgrade_trainer.runtime.repeating import repeating
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store.database import Store, cause
from beltgrade_trainer.web import texture
from beltgrade_trainer.web.access import VIEWERS, AppState
from beltgrade_trainer.web.routes import (
    alarms,
    belts,
    control,
    lab,
    labels,
    models,
    people,
    recipes,
    rejects,
    reports,
    session,
    uploads,
)

TOPICS = (
    belts,
    control,
    alarms,
    recipes,
    labels,
    uploads,
    rejects,
    lab,
    models,
    reports,
    people,
    session,
)
STATIC = Path(__file__).parent / "static"
MAX_JSON_BYTES = 64_000
WARM_UP_S = 1.0
STATUSES = {NotFound: 404, Outdated: 409}
HEADERS = {
    # With trusted types required and no policy, even our own script cannot turn text into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}

# Windows may have registered .js as plain text, which browsers refuse to run as a module.
mimetypes.add_type("text/javascript", ".js")


def create_app(store: Store, settings: TrainerSettings, registry: CollectorRegistry) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with repeating("warm-up", lambda: texture.warm_up(store), WARM_UP_S):
            yield

    app = FastAPI(
        title="beltgrade",
        version=version("beltgrade"),
        description="Fields ending in _s are Unix seconds, or durations. Shares run from 0 to 1.",
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        max_body_size=MAX_JSON_BYTES,
        lifespan=lifespan,
    )
    app.state.shared = AppState(store, Accounts(store), settings.timezone, settings.web.https)
    for topic in TOPICS:
        app.include_router(topic.router, prefix="/api")
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(CommonHeaders)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    def index() -> Response:
        return FileResponse(STATIC / "index.html")

    # Even on loopback: behind a reverse proxy, every caller comes from there.
    @app.get("/metrics", include_in_schema=False, dependencies=[VIEWERS])
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/docs", include_in_schema=False)
    def reference() -> Response:
        return RedirectResponse("../#/settings/api")

    @app.exception_handler(BeltgradeError)
    def refused(_: Request, error: BeltgradeError) -> Response:
        return _error(str(error), STATUSES.get(type(error), 400))

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "string_pattern_mismatch":  # its message quotes the pattern
            what = "String should not be blank, or have characters that cannot be used here"
        return _error(f"{where}: {what}", 422)

    @app.exception_handler(OperationalError)
    def unavailable(_: Request, error: OperationalError) -> Response:
        return _error(f"the database is unavailable: {cause(error)}", 503)

    return app


def _error(message: str, status: int) -> Response:
    """One line that can be encoded, whatever it quotes from the request."""
    line = " ".join(message.splitlines()).encode(errors="replace").decode()
    return JSONResponse({"detail": line}, status)


class CommonHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                # A page dates each click by this, since its own wall clock may be wrong.
                headers["X-Trainer-Clock"] = f"{time.monotonic():.3f}"
                is_data = scope["path"].startswith("/api/")
                headers.setdefault("Cache-Control", "no-store" if is_data else "no-cache")
            await send(message)

        await self._app(scope, receive, send_with_headers)
