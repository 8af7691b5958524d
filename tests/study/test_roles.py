"""Every use case that a page or a route can call checks the user's roles."""

import ast
import inspect

import pytest

from gbmcore.demo.preparation import get_demo_progress
from gbmcore.errors import PermissionDeniedError
from gbmcore.study.accounts import invitations, sessions
from gbmcore.study.annotation import masks
from gbmcore.study.cases import editing, signing
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.handle import Study
from gbmcore.study.jobs import lifecycle, scheduler
from gbmcore.study.results import ranges
from gbmcore.study.review import assignments, models, rounds
from gbmcore.study.roles import Role, User
from gbmcore.study.slides import intake
from gbmcore.study.slides import models as slide_models
from gbmcore.web.serving import APP_DIRECTORY


def find_referenced_objects(path):
    """Return the objects that the source file `path` imports from gbmcore, or reads from such a module."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("gbmcore") for alias in node.names), path
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("gbmcore"):
            module = __import__(node.module, fromlist=[alias.name for alias in node.names])
            imported |= {alias.asname or alias.name: getattr(module, alias.name) for alias in node.names}
    attributes = [
        getattr(imported[node.value.id], node.attr, None)
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and inspect.ismodule(imported.get(node.value.id))
    ]
    return [*imported.values(), *attributes]


def is_use_case(value):
    if not callable(value) or not getattr(value, "__module__", "").startswith("gbmcore."):
        return False
    code = getattr(inspect.unwrap(value.__init__ if inspect.isclass(value) else value), "__code__", None)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return "study" in parameters and not value.__module__.startswith("gbmcore.web")


ENTRY_POINTS = {
    value
    for pattern in ("app.py", "pages/*.py", "gbmcore/web/**/*.py")
    for path in APP_DIRECTORY.glob(pattern)
    for value in find_referenced_objects(path)
    if is_use_case(value)
}
# These precede authentication, and check a password, a token or that the study is simulated.
UNAUTHENTICATED = {
    sessions.sign_in,
    sessions.sign_in_to_demo,
    sessions.authenticate_token,
    invitations.get_invited_user,
    invitations.accept_link,
}

# The expected permissions, stated independently of the decorators. The default is the coordinator alone.
ALL_ROLES, READER_ROLES, RESULT_ROLES = set(Role), {Role.PATHOLOGIST}, {Role.COORDINATOR, Role.PI}
ROLES_BY_FUNCTION = {
    get_demo_progress: ALL_ROLES,
    masks.list_versions: ALL_ROLES,
    masks.load_mask: ALL_ROLES,
    ranges.get_reference_ranges: ALL_ROLES,
    scheduler.count_pending_images: ALL_ROLES,
    sessions.change_password: ALL_ROLES,
    sessions.sign_out: ALL_ROLES,
    assignments.get_reader_progress: RESULT_ROLES,
    lifecycle.find_job: RESULT_ROLES,
    lifecycle.get_job_device_report: RESULT_ROLES,
    lifecycle.get_job_progress: RESULT_ROLES,
    lifecycle.list_jobs: RESULT_ROLES,
    models.compare_models: RESULT_ROLES,
    models.export_model: RESULT_ROLES,
    models.get_common_scores: RESULT_ROLES,
    models.list_models: RESULT_ROLES,
    rounds.build_round_table: RESULT_ROLES,
    rounds.list_rounds: RESULT_ROLES,
    scheduler.catch_up: RESULT_ROLES,
    editing.reset_findings: READER_ROLES,
    editing.set_comment: READER_ROLES,
    editing.set_finding: READER_ROLES,
    editing.set_slide_figure: READER_ROLES,
    intake.add_slide: {Role.COORDINATOR},
    intake.move_slide: {Role.COORDINATOR},
    slide_models.import_slide_model: {Role.COORDINATOR},
    slide_models.open_slide_round: {Role.COORDINATOR},
    lifecycle.get_running_training: RESULT_ROLES,
    signing.cancel_amendment: READER_ROLES,
    signing.sign_case: READER_ROLES,
    signing.start_amendment: READER_ROLES,
    set_scale: {Role.COORDINATOR, Role.PATHOLOGIST},
}
ROLES_BY_MODULE_PREFIX = {  # the first match applies
    "gbmcore.study.annotation.bulk": {Role.COORDINATOR},
    "gbmcore.study.annotation.pixels": ALL_ROLES,
    "gbmcore.study.annotation": READER_ROLES,
    "gbmcore.study.cases.checks": READER_ROLES,
    "gbmcore.study.cases": {Role.COORDINATOR, Role.PATHOLOGIST},
    "gbmcore.study.review.queues": READER_ROLES,
    "gbmcore.study.review.verdicts": READER_ROLES,
    "gbmcore.study.cohort.calibrations": {Role.COORDINATOR, Role.PATHOLOGIST},
    "gbmcore.study.slides.labelling": READER_ROLES,
    "gbmcore.study.slides.readings": READER_ROLES,
    "gbmcore.study.slides.models": RESULT_ROLES,
    "gbmcore.study.slides": {Role.COORDINATOR, Role.PATHOLOGIST},
    "gbmcore.study.overview": RESULT_ROLES,
    "gbmcore.study.results": RESULT_ROLES,
    "gbmcore.study.review.model_": RESULT_ROLES,
    "gbmcore.reports": RESULT_ROLES,
    "gbmcore": {Role.COORDINATOR},
}


def get_expected_roles(use_case):
    return ROLES_BY_FUNCTION.get(use_case) or next(
        roles for prefix, roles in ROLES_BY_MODULE_PREFIX.items() if use_case.__module__.startswith(prefix)
    )


class StudyAccessedError(Exception):
    pass


class StubStudy(Study):
    """Raises StudyAccessedError on access to any attribute except `user`."""

    def __getattribute__(self, name):
        if name != "user":
            raise StudyAccessedError
        return super().__getattribute__(name)


def is_permitted(use_case, roles):
    """Return whether the call passes its role check. It then fails on the stub or on missing arguments."""
    try:
        use_case(StubStudy(None, User("Somebody", frozenset(roles))))
    except PermissionDeniedError:
        return False
    except StudyAccessedError, TypeError:
        pass
    return True


@pytest.mark.parametrize("roles", [[], *([role] for role in Role), list(Role)], ids="+".join)
def test_entry_points_permit_only_the_expected_roles(roles):
    assert len(ENTRY_POINTS) > 100
    assert UNAUTHENTICATED < ENTRY_POINTS
    mismatches = [
        f"{use_case.__module__}.{use_case.__name__}"
        for use_case in ENTRY_POINTS - UNAUTHENTICATED
        if is_permitted(use_case, roles) != bool(get_expected_roles(use_case).intersection(roles))
    ]
    assert sorted(mismatches) == []
