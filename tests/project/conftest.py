import pytest
from support import noise, save

import napari_fcdd as nf


@pytest.fixture
def photos(tmp_path):
    for number in range(10):
        save(
            tmp_path / "lab/photos" / f"lot {number % 2}" / f"{number}.png", noise((40, 60), number)
        )
    return tmp_path / "lab/photos"


@pytest.fixture
def project(photos):
    with nf.Project.create(photos.parent / "project") as project:
        project.add(photos)
        yield project
