"""The routes that outline.js needs: its own source, and the replay of its journal."""

from pathlib import Path

from gbmcore.web.canvas.outlines import OutlineEdit, replay_outline
from gbmcore.web.viewer.routes import create_json_route, create_static_route
from gbmcore.web.viewer.tasks import Batch

STATIC_URL_PATH = "/canvas/static"
ROUTES = [
    create_static_route(STATIC_URL_PATH, Path(__file__).with_name("static")),
    create_json_route("outlines/{image_id:int}/edits", replay_outline, Batch[OutlineEdit]),
]
