"""Outputs that are single files: tables, GeoTIFFs, GeoPackages and reports."""

from collections.abc import Iterable, Sequence

from hsiscale.errors import InputError
from hsiscale.location import Location
from hsiscale.store.publication import check_file_output

# Each such file holds these words, by which `--overwrite` knows it.
SIGNATURE = "Written by hsiscale"
_BLOCK = 2**22


def check_outputs(files: Sequence[Location], inputs: Iterable[Location], overwrite: bool) -> None:
    inputs = list(inputs)
    for file in files:
        check_file_output(file, inputs, overwrite=True)
        if file.is_file() and not _is_signed(file):
            raise InputError(
                f"{file} already exists and hsiscale didn't write it, so even --overwrite won't "
                "replace it. Choose another output."
            )
        check_file_output(file, (), overwrite)


def _is_signed(file: Location) -> bool:
    signature, tail = SIGNATURE.encode(), b""
    with file.open() as stream:
        while block := stream.read(_BLOCK):
            if signature in tail + block:
                return True
            tail = block[-len(signature) :]
    return False
