"""The options of the commands that run a web server: `label` and `serve`."""

from typing import Annotated

from pydantic import ByteSize, Field, PositiveInt

from treadle.config.operation import DataSettings, overwrite_option
from treadle.config.options import AUTO, Auto, Location, Names, Options, option

LABELLED_JOBS = ("classify", "detect", "instance")
UNLABELLED = "unlabelled"
"""In place of a layout, for a folder in which nothing is to be taken for a label."""

Port = Annotated[int, Field(ge=0, lt=2**16)]


class LabelOptions(DataSettings):
    title = "Labelling"
    out: Auto[Location] = option(AUTO, "The folder for the labels, which train takes. Auto is labels/TASK-FOLDER.")
    classes: Names = option((), "Classes to start with. The page adds more.")
    model: str | None = option(None, "A run, a model or a pretrained detector as hf-hub:NAME, for the first proposals.")
    next: PositiveInt | None = option(None, "Print so many pictures to label next, and open no page.")
    audit: Auto[Location] = option(AUTO, "An audit.csv to act on. Auto is the one that audit last wrote for FOLDER.")
    backbone: Auto[str] = option(AUTO, "What compares pictures and learns. Auto is facebook/dinov2-small.")
    pretrained: bool = option(True, "Download the backbone's pretrained weights.")
    outliner: str = option(
        "facebook/sam2.1-hiera-tiny", "For instance: the SAM 2 that outlines objects, by name or as a folder, or none."
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(0, "Decides the validation pictures and the order.")
    port: Port = option(0, "The port on this machine; 0 for any free one.")
    browser: bool = option(True, "Open the page in a browser.")
    overwrite: bool = overwrite_option("Write the labels again over files in --out that were changed elsewhere.")


class ServeOptions(Options):
    title = "Serving"
    host: str | None = option(None, "Listen on this address and not only on this machine. Requests then need a token.")
    port: Port = option(8000, "The port; 0 for any free one.")
    max_bytes: ByteSize = option(ByteSize(32 * 10**6), "Refuse a request that is larger than this.")
    max_waiting: PositiveInt = option(32, "Refuse a request while so many others are unanswered.")
