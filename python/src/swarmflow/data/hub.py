"""Fetches a model from the Hugging Face hub, into the cache that its other clients use."""

from swarmflow.data.errors import InputError

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def download(repository: str, revision: str, files: list[str], weights: bool) -> str:
    """Gives the snapshot's folder, whose name is the commit. The hub is not asked for what is cached."""
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache, utils

    cached = (try_to_load_from_cache(repository, name, revision=revision or None) for name in _WEIGHTS)
    if not weights or any(isinstance(each, str) for each in cached):
        utils.disable_progress_bars()
    patterns = [*files, *_WEIGHTS, "model-*.safetensors"] if weights else files
    shown = f"hf://{repository}" + (f"@{revision}" if revision else "")
    try:
        return str(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except errors.GatedRepoError:
        remedy = "accept its terms on the hub, and set HF_TOKEN to a token of that account"
        raise InputError(f"{shown} is gated; {remedy}") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"the hub has no {shown}; check the name, or set HF_TOKEN if it is private"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"the hub has no {shown}; name a branch, a tag or a commit after the @") from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        remedy = "check the network and HF_TOKEN, or download it elsewhere and name its folder"
        raise InputError(f"cannot download {shown} ({reason}); {remedy}") from None
