"""The container of a saved fit: netCDF-4 groups, a format version and checksums.

HDF5's checksums protect arrays and metadata for every reader. They omit its global heap, which
holds all text, and a corrupt heap can hang or crash the HDF5 library. So the file ends with a
SHA-256 digest of all preceding bytes, which is verified before the heap is read. HDF5 ignores
trailing bytes.
"""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore

FORMAT_VERSION = 2
PACKAGE_GROUP = "pymc_cdm"
VERSION_ATTRIBUTE = "format_version"
_DIGEST_SIZE = sha256().digest_size
_HDF5_VERSIONS = ("v110", "v110")  # The earliest in which chunk indices have checksums too.


def serialize_groups(groups: Mapping[str, xr.Dataset]) -> memoryview:
    """Return the content of a file. It is built in memory, as a failed write can crash HDF5."""
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w", libver=_HDF5_VERSIONS) as file:
        for name, group in groups.items():
            dataset = _convert_to_netcdf_types(group)
            encoding = {
                key: {"fletcher32": True, "zlib": variable.dtype.itemsize == 1}
                for key, variable in dataset.variables.items()
                # HDF5 has no filters for scalars, empty arrays or variable-length strings.
                if variable.ndim and variable.size and variable.dtype.kind in "biuf"
            }
            dataset.dump_to_store(H5NetCDFStore(file, name, mode="w"), encoding=encoding)
        file[PACKAGE_GROUP].attrs[VERSION_ATTRIBUTE] = FORMAT_VERSION
    digest = sha256(buffer.getbuffer()).digest()
    buffer.seek(0, io.SEEK_END)
    buffer.write(digest)
    return buffer.getbuffer()


def read_groups(path: Path) -> tuple[dict[str, xr.Dataset], int]:
    """Verify the file at `path`, and return its groups and its format version."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Name the .nc file of a saved fit.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    version = _read_version(path)
    content = path.read_bytes()
    payload, digest = memoryview(content)[:-_DIGEST_SIZE], content[-_DIGEST_SIZE:]
    if version != 1 and sha256(payload).digest() != digest:  # Format 1 has no digest.
        raise ValueError(
            f"{path} is damaged, or another program has changed it: its checksum does not match. "
            "Restore it from a backup, or fit the model again."
        )
    with (
        _translate_hdf5_errors(path),
        warnings.catch_warnings(action="ignore"),  # xarray warns of corrupt dimensions.
        xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_times=False) as tree,
    ):
        return {name: node.to_dataset().load() for name, node in tree.children.items()}, version


def _read_version(path: Path) -> int:
    """Read only checksummed metadata, so that this is safe before the digest is verified."""
    with path.open("rb") as stream, _translate_hdf5_errors(path), h5py.File(stream) as file:
        is_saved_fit = PACKAGE_GROUP in file
        version = int(file[PACKAGE_GROUP].attrs[VERSION_ATTRIBUTE].item()) if is_saved_fit else 0
    if not is_saved_fit:
        raise ValueError(f"{path} was not written by result.save.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this pymc_cdm reads versions up to "
            f"{FORMAT_VERSION}. Update pymc_cdm."
        )
    return version


@contextmanager
def _translate_hdf5_errors(path: Path) -> Iterator[None]:
    """Convert any exception but MemoryError to a ValueError that names `path`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as cause:  # h5py maps corruption to many unrelated exception types.
        raise ValueError(f"{path} is not a netCDF file, or it is damaged: {cause}") from cause


def _convert_to_netcdf_types(dataset: xr.Dataset) -> xr.Dataset:
    """Convert non-numeric coordinates and attributes to text."""
    labels = {
        name: [str(label) for label in coord.to_numpy()]
        for name, coord in dataset.coords.items()
        if coord.dtype.kind not in "biuf"
    }
    attrs = {
        key: value if type(value) in (int, float) or isinstance(value, np.number) else str(value)
        for key, value in dataset.attrs.items()
    }
    return dataset.assign_coords(labels).assign_attrs(attrs).drop_encoding()
