"""The labelling page and the prediction server. They need the extra `web`."""

from importlib.util import find_spec

from treadle.errors import UserError

PACKAGES = {"starlette": "starlette", "uvicorn": "uvicorn", "python_multipart": "python-multipart"}


def require(command: str) -> None:
    if not all(map(find_spec, PACKAGES)):
        raise UserError(f"{command} needs a web server. Install it with: pip install {' '.join(PACKAGES.values())}")
