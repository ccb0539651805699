import os

import pytest
from matplotlib.figure import Figure
from PIL import Image

from beltgrade.commands.destination import check_destination
from beltgrade.errors import BeltgradeError
from beltgrade.features.weibull.plots import write_picture


@pytest.mark.parametrize("name", ["1.png", "1.JPG", "Index.csv", "geometry.json"])
def test_what_cannot_be_made_again_is_not_overwritten(tmp_path, name):
    check_destination(tmp_path / name)
    Image.new("L", (16, 16)).save(tmp_path / name, "PNG")
    with pytest.raises(BeltgradeError, match="would be overwritten"):
        check_destination(tmp_path / name)


def test_only_a_photo_stops_a_plot_from_being_drawn_again(tmp_path):
    plot = tmp_path / "plot.png"
    write_picture(Figure(figsize=(1, 1)), plot)
    check_destination(plot)
    Image.new("L", (16, 16)).save(plot)
    with pytest.raises(BeltgradeError, match="name another file"):
        check_destination(plot)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BeltgradeError, match="a device or a pipe"):
        check_destination(tmp_path / "pipe")
