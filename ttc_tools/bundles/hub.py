"""Bundles on the Hugging Face Hub. This is the only code that uses the network."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub import errors

from ttc_tools.bundles.card import model_card
from ttc_tools.bundles.file import read_bundle
from ttc_tools.bundles.ids import parse_hub_id
from ttc_tools.errors import TtcError, describe_error

FILE_NAME = "model.safetensors"


@contextmanager
def _explaining_errors(hub_id: str) -> Iterator[None]:
    """Turn the client's errors inside the block into a TtcError that says what to do."""
    try:
        yield
    except TtcError:
        raise
    except errors.GatedRepoError as error:
        raise TtcError(f"{hub_id} is gated: ask for access on its Hub page, then run: hf auth login") from error
    except errors.RepositoryNotFoundError as error:
        raise TtcError(
            f"no such file, and no such repo on the Hub: {hub_id} (if it is private, run: hf auth login)"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise TtcError(f"no such revision on the Hub: {hub_id}") from error
    except errors.RemoteEntryNotFoundError as error:
        raise TtcError(f"{hub_id} is not a ttc bundle: it has no {FILE_NAME}") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = "; run: hf auth login" if status in (401, 403) else ""
        raise TtcError(f"the Hub refused the request for {hub_id} (HTTP {status}){advice}") from error
    except errors.HFValidationError as error:
        raise TtcError(f"{hub_id} is not a Hub id: {describe_error(error)}") from error
    except Exception as error:  # the client's HTTP library, and so its error types, differ between 1.x and 2.x
        raise TtcError(f"cannot reach the Hub for {hub_id}: {describe_error(error)}") from error


def find_cached(hub_id: str) -> Path | None:
    """Return the path of a repo's weights in the Hub's cache, or None if they are not there. It uses no network."""
    repo, revision = parse_hub_id(hub_id)
    with _explaining_errors(hub_id):
        found = hf.try_to_load_from_cache(repo, FILE_NAME, revision=revision)
    return Path(found) if isinstance(found, str) else None


def download(hub_id: str, again: bool = False) -> Path:
    """Fetch a repo's weights into the cache, and return their path. With `again`, even a current copy is replaced."""
    repo, revision = parse_hub_id(hub_id)
    with _explaining_errors(hub_id):
        # One quick request first: a download keeps retrying for half a minute when there is no network.
        hf.get_hf_file_metadata(hf.hf_hub_url(repo, FILE_NAME, revision=revision), timeout=4)
        return Path(hf.hf_hub_download(repo, FILE_NAME, revision=revision, force_download=again))


def pull(hub_id: str) -> Path:
    """Fetch a bundle into the cache, or bring the cached one up to date, and return its path."""
    path = download(hub_id)
    try:
        read_bundle(path, hub_id)
    except TtcError:  # the cached copy may be what is damaged
        read_bundle(path := download(hub_id, again=True), hub_id)
    return path


def push(path: Path, hub_id: str, public: bool, takes_images: Callable[[str], bool]) -> str:
    """Upload a bundle and its card in one commit, and return the repo's address."""
    repo, revision = parse_hub_id(hub_id)
    manifest, _ = read_bundle(path)
    files = {
        FILE_NAME: path.read_bytes(),
        "README.md": model_card(manifest, repo, takes_images(manifest.task)).encode(),
        "config.json": json.dumps({"library_name": "ttc-tools", "task": manifest.task}).encode(),
    }
    with _explaining_errors(hub_id):
        api = hf.HfApi()
        address = api.create_repo(repo, private=not public, exist_ok=True)
        # Creating leaves an existing repo's visibility as it is.
        private = api.model_info(repo).private
        if public and private:  # making it public would publish whatever else it holds, and its history
            raise TtcError(
                f"{repo} already exists and is private; make it public on its Hub page, or leave out --public"
            )
        if not public and not private:
            raise TtcError(f"{repo} already exists and is public; add --public to publish the bundle there")
        additions = [hf.CommitOperationAdd(name, content) for name, content in files.items()]
        api.create_commit(repo, additions, commit_message="Upload ttc bundle", revision=revision)
    return str(address)
