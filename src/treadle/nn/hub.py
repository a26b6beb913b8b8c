"""Files from the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from treadle.messages import log, silenced

WEIGHTS = "model.safetensors"
# So that a default run gives the same model whatever is uploaded later, and asks nothing of the hub once it has them.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


class NoSuchFileError(Exception):
    """The hub says that a repository lacks a file. Any other failure says nothing of that."""


def download(repository: str, file: str, revision: str | None = None) -> Path:
    """Return the path of a file in the hub's cache, and download it first if need be."""
    revision = revision or PINNED.get(repository)
    require_served(repository, file, revision)
    with silenced("huggingface_hub"):
        return Path(hf_hub_download(repository, file, revision=revision))


def require_served(repository: str, file: str, revision: str | None = None) -> None:
    """Ask once for a file that is not in the cache. The hub's client would try again for minutes, in silence."""
    cached = try_to_load_from_cache(repository, file, revision=revision)
    if isinstance(cached, str):
        return
    if cached is not None:  # The hub has said so before.
        raise NoSuchFileError(f"it has no {file}")
    if constants.HF_HUB_OFFLINE:
        return
    log.info(f"Downloading {file} of {repository}.")
    try:
        get_hf_file_metadata(hf_hub_url(repository, file, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except EntryNotFoundError:
        raise NoSuchFileError(f"it has no {file}") from None
