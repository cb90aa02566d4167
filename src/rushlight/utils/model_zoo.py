"""The older home of `hub`'s downloads."""

from rushlight.hub import load_state_dict_from_url as load_url, tqdm

__all__ = ["load_url", "tqdm"]
