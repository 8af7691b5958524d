"""The routes that the viewer calls. The use cases behind them check the roles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_MASK_PAYLOAD_MB
from gbmcore.study.annotation import calipers
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.handle import Study
from gbmcore.web.viewer import barrier_tasks, queues, slide_tasks, tasks
from gbmcore.web.viewer.component import STATIC_DIRECTORY, STATIC_URL_PATH
from gbmcore.web.viewer.images import (
    encode_uncompressed_png,
    load_display_pixels,
    render_uncertainty,
)
from gbmcore.web.viewer.tasks import Batch, ReadingCheck, Stroke

# Explicit, because the Windows registry may map .js to text/plain, which browsers refuse to run.
MEDIA_TYPES = {".js": "text/javascript", ".svg": "image/svg+xml"}


def create_static_route(url_path: str, directory: Path) -> Route:
    """Return a route that serves the files of `directory` that have one of MEDIA_TYPES."""

    def serve_file(request: Request) -> Response:
        for path in directory.iterdir():
            if path.name == request.path_params["name"] and path.suffix in MEDIA_TYPES:
                return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix])
        return Response(status_code=404)

    return Route(f"{url_path}/{{name}}", serve_file)


def get_image_png(study: Study, image_id: int) -> Response:
    return Response(
        encode_uncompressed_png(load_display_pixels(study, find_image(study, image_id))),
        media_type="image/png",
    )


def get_uncertainty_png(study: Study, **task: Any) -> Response:
    overlay = render_uncertainty(tasks.open_stage_review(study, **task).uncertainty)
    return Response(encode_uncompressed_png(overlay), media_type="image/png")


def get_lines_to_confirm(study: Study, check: ReadingCheck, image_id: int) -> dict[str, calipers.Line]:
    return calipers.get_lines_to_confirm(study, image_id, check.reader)


def confirm_reading(study: Study, check: ReadingCheck, image_id: int) -> None:
    calipers.confirm_reading(study, image_id, check.reader, seen=check.seen)


async def _parse_body(request: Request, model: type[BaseModel]) -> BaseModel:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_MASK_PAYLOAD_MB * 2**20:
            raise InvalidInputError(
                f"This change is larger than the limit of {MAX_MASK_PAYLOAD_MB} MB.", code="payload_too_large"
            )
    try:
        return await run_in_threadpool(model.model_validate_json, body)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InvalidInputError(
            f"The request is not one that the viewer sends ({location}: {first_error['msg']}).",
            code="invalid_request",
        ) from error


def create_json_route(
    path: str, handler: Callable[..., Any], body_type: type[BaseModel] | None = None
) -> Route:
    """Return a route at `path` under /viewer/ that calls `handler(study, **path_params)` on a GET.

    With a `body_type` it takes a POST instead, and passes the validated body after `study`.
    """

    def call_handler(request: Request, *bodies: BaseModel) -> Response:
        study = request.state.study
        if bodies and isinstance(bodies[0], Batch) and bodies[0].owner != tasks.get_owner_key(study):
            return Response("Somebody else is now signed in on this browser.", 401)
        result = handler(study, *bodies, **request.path_params)
        return result if isinstance(result, Response) else JSONResponse(result)

    async def handle_request(request: Request) -> Response:
        bodies = [await _parse_body(request, body_type)] if body_type else []
        return await run_in_threadpool(call_handler, request, *bodies)

    return Route(f"/viewer/{path}", handle_request, methods=["POST" if body_type else "GET"])


_REVIEW_PATH = "rounds/{round:int}/{stage}/{image_id:int}"
_BARRIER_PATH = "barriers/{image_id:int}"
_SLIDE_PATH = "slides/{slide_id:int}"
ROUTES = [
    create_static_route("/viewer/vendor", STATIC_DIRECTORY.with_name("vendor")),
    create_static_route(STATIC_URL_PATH, STATIC_DIRECTORY),
    create_json_route("images/{image_id:int}/picture", get_image_png),
    create_json_route("images/{image_id:int}/snap", tasks.get_snapped_runs, Stroke),
    create_json_route("drawings/{image_id:int}", tasks.get_drawing_state),
    create_json_route("drawings/{image_id:int}/edits", tasks.edit_drawing, Batch[tasks.DrawingEdit]),
    create_json_route("corrections/{image_id:int}", tasks.get_correction_state),
    create_json_route("corrections/{image_id:int}/edits", tasks.edit_drawing, Batch[tasks.DrawingEdit]),
    create_json_route(_BARRIER_PATH, barrier_tasks.get_barrier_state),
    create_json_route(f"{_BARRIER_PATH}/edits", barrier_tasks.edit_barrier, Batch[barrier_tasks.BarrierEdit]),
    create_json_route(
        f"{_BARRIER_PATH}/actions", barrier_tasks.run_barrier_action, barrier_tasks.BarrierAction
    ),
    create_json_route("review-claims", queues.claim_first_available, queues.ClaimRequest),
    create_json_route("review-settings", tasks.get_review_settings),
    create_json_route(_REVIEW_PATH, tasks.get_review_state),
    create_json_route(f"{_REVIEW_PATH}/uncertainty", get_uncertainty_png),
    create_json_route(f"{_REVIEW_PATH}/edits", tasks.edit_review, Batch[tasks.ReviewEdit]),
    create_json_route("calipers/{image_id:int}", tasks.get_caliper_state),
    create_json_route("calipers/{image_id:int}/edits", tasks.edit_calipers, Batch[tasks.CaliperEdit]),
    create_json_route("calipers/{image_id:int}/check", get_lines_to_confirm, ReadingCheck),
    create_json_route("calipers/{image_id:int}/confirm", confirm_reading, ReadingCheck),
    create_json_route(_SLIDE_PATH + "/{stage}", slide_tasks.get_slide_state),
    create_json_route(_SLIDE_PATH + "/{stage}/edits", slide_tasks.edit_slide, Batch[slide_tasks.SlideEdit]),
    create_json_route(_SLIDE_PATH + "/tiles/{level:int}/{row:int}/{col:int}", slide_tasks.get_tile_jpeg),
    create_json_route(
        _SLIDE_PATH + "/squares/{row:int}/{col:int}/{side_px:int}", slide_tasks.get_square_jpeg
    ),
]
