"""Fetches files from the Hugging Face hub, once, or finds them where a user has put them."""

from collections.abc import Sequence
from pathlib import Path

import platformdirs

from detect.errors import UserError


def download(repository: str, *files: Sequence[str], count: int | None = None) -> list[Path]:
    """Returns the path of each file, which is given as its possible names, the usual one first.

    A folder that exists stands for a repository. With `count`, only so many files are fetched now,
    though a failure still names all.
    """
    is_local = Path(repository).is_dir()
    cache = platformdirs.user_cache_path("detect", appauthor=False)
    folder, paths = Path(repository) if is_local else cache / repository, []
    for names in files[:count]:
        path = next((folder / name for name in names if (folder / name).is_file()), None)
        if is_local and not path:
            raise UserError(f"{folder} holds no {' or '.join(names)}.")
        try:
            paths.append(path or _from_hub(repository, names))
        except Exception as error:  # The hub's client passes on those of whichever HTTP library.
            missing = ", ".join(names[0] for names in files[len(paths) :])
            raise UserError(
                f"Cannot fetch {repository} ({type(error).__name__}). If that name is right, "
                f"download {missing} from https://huggingface.co/{repository} on any machine, "
                f"into the folder {folder}"
            ) from error
    return paths


def weights(repository: str) -> Path:
    """Returns the path of a repository's model.safetensors."""
    return download(repository, ["model.safetensors"])[0]


def _from_hub(repository: str, names: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    for name in names[:-1]:
        try:
            return Path(hf_hub_download(repository, name))
        except EntryNotFoundError:
            continue
    return Path(hf_hub_download(repository, names[-1]))
