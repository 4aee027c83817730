"""Templates, and what every page's response has."""

import json
import math
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from stepjudge.api.refusals import REFUSED, refuse
from stepjudge.contract.text import one_line
from stepjudge.contract.wording import match_progress, part_of, status_of

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_AXES = ("dp", "tp", "pp", "cp", "ep")


def _layout(strategy: dict[str, int]) -> str:
    sizes = ((axis, strategy.get(f"{axis}_size", 1)) for axis in _AXES)
    return " × ".join(f"{axis} {size}" for axis, size in sizes if size > 1) or "1 rank"


def _duration(start: datetime, end: datetime) -> str:
    minutes = max(0, int((end - start).total_seconds() // 60))
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    # Escaping keeps markup out. This also spells out what would reorder or hide text.
    "text": lambda text: one_line(text, 1000),
    "percent": lambda value: "—" if value is None else f"{value:.2f}%",
    "figure": lambda value: f"{value:.3g}" if math.isfinite(value) else "not finite",
    "moment": lambda time: f"{time:%Y-%m-%d %H:%M}",
    "layout": _layout,
    "duration": _duration,
    "match_progress": match_progress,
    "part_of": part_of,
    "status_of": status_of,
}


def render(template: str, code: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), code, HEADERS)


class PageRoute(APIRoute):
    """Refuses in HTML. Pages wait their turn here and not in the threads, which the API needs."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_page(request: Request) -> Response:
            try:
                async with request.app.state.pages:
                    return await handle(request)
            except REFUSED as error:
                refusal = await refuse(request, error)
            code, detail = refusal.status_code, json.loads(bytes(refusal.body))["detail"]
            root = "../" * (self.path.count("/") - 1)
            page = render("refusal.html", code, root=root, status=code, detail=detail)
            if code == 401:
                page.headers["WWW-Authenticate"] = 'Basic realm="stepjudge", charset="UTF-8"'
            return page

        return handle_page
