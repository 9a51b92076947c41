"""Fixtures for the training tests."""

import pytest

from cracksys.models.bundle import ModelBundle
from cracksys.settings import TrainSettings
from cracksys.training.plan import build_plan, create_task, load_labels, resolve_settings
from cracksys.training.sample_index import index_image
from tests.support.images import make_crop_files
from tests.support.s3_servers import upload_files


@pytest.fixture(scope="session")
def make_plan():
    """A function that builds the TrainingPlan for `data` and the TrainSettings `values`, without Ray."""

    def make(data, out="unused", **values):
        initial_model = ModelBundle.load(values["init"]) if "init" in values else None
        settings = resolve_settings(TrainSettings.from_values(data=data, out=out, **values), initial_model)
        task = create_task(settings)
        images = load_labels(settings).images
        return build_plan(task, images, [index_image(image, task) for image in images], initial_model)

    return make


@pytest.fixture(scope="session")
def crop_directory(tmp_path_factory):
    """Class directories with 10 cracked and 10 clean crops. Tests must not modify them."""
    return upload_files(tmp_path_factory.mktemp("crops"), make_crop_files(10))
