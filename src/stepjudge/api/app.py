"""The validator's FastAPI application."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from stepjudge.api import monitoring, routes, spectators
from stepjudge.api.page import routes as page
from stepjudge.api.readiness import ReadinessProbe
from stepjudge.api.refusals import explain_refusals
from stepjudge.api.upload_desk import UploadDesk
from stepjudge.store.transactions import Store


def create_app(store: Store, api_key: str | None = None) -> FastAPI:
    app = FastAPI(title="stepjudge", version=version("stepjudge"), redoc_url=None)
    app.state.store, app.state.api_key = store, api_key
    app.state.uploads, app.state.readiness = UploadDesk(store), ReadinessProbe(store)
    app.include_router(monitoring.router)
    for router in (routes.health, routes.public, routes.miners):
        app.include_router(router)
    app.state.pages = asyncio.Semaphore(2)
    for router in (spectators.router, page.router, page.static):
        app.include_router(router)
    app.add_middleware(
        CORSMiddleware, allow_origins=["*"], allow_methods=["GET"], allow_headers=["X-API-Key"]
    )
    explain_refusals(app)
    return app
