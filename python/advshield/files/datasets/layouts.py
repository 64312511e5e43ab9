"""Selection of a data set's reader from its path."""

from pathlib import Path

from ...errors import InputError
from .. import sigmf
from . import hisarmod, labelled_sigmf, radioml
from .dataset import Dataset

_READERS_BY_EXTENSION = {
    ".pkl": radioml.read_radioml_2016,
    ".pickle": radioml.read_radioml_2016,
    ".dat": radioml.read_radioml_2016,
    ".hdf5": radioml.read_radioml_2018,
    ".h5": radioml.read_radioml_2018,
}


def open_dataset(path: str | Path, frame_len: int | None = None) -> Dataset:
    """Open a HisarMod, RadioML or labelled SigMF data set.

    `frame_len` applies only to SigMF recordings, which do not define a frame length.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist; check the name")
    if path.is_dir():
        if hisarmod.find_label_files(path):
            return hisarmod.read_dataset(path)
        if recordings := labelled_sigmf.find_recordings(path):
            return labelled_sigmf.read_dataset(path, recordings, frame_len)
    elif suffix in _READERS_BY_EXTENSION:
        return _READERS_BY_EXTENSION[suffix](path)
    elif sigmf.has_sigmf_suffix(path):
        return labelled_sigmf.read_dataset(path, [path], frame_len)
    raise InputError(
        f"{path} is not a known data set; name a HisarMod directory with train_labels.csv, "
        "a RadioML .pkl or .hdf5 file, or labelled SigMF recordings"
    )
