import pytest

from benchmarks.support.slides import NM_PER_PX, add_phantom, create_phantom, write_color_model
from benchmarks.support.users import create_user_study
from gbmcore.simulation.slides import write_pyramid
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.roles import Role
from gbmcore.study.slides.models import import_slide_model


@pytest.fixture(scope="package")
def model_path(tmp_path_factory):
    return write_color_model(tmp_path_factory.mktemp("model") / "colors.onnx")


@pytest.fixture
def slide_path(tmp_path):
    write_pyramid(path := tmp_path / "slide.tif", create_phantom(), NM_PER_PX)
    return path


@pytest.fixture
def study(tmp_path):
    """A study whose patient A has slide 1, and no model."""
    study = create_study(tmp_path / "study", simulated=True)
    add_phantom(study, "A")
    return study


@pytest.fixture
def analyzed_study(study, model_path):
    import_slide_model(study, model_path, "Colors")
    catch_up(study)
    return study


@pytest.fixture
def ann(study):
    return create_user_study(study, Role.PATHOLOGIST, name="ann")
