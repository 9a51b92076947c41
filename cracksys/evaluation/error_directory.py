"""The output directory of `evaluate --errors-to`."""

from cracksys.evaluation.error_pictures import list_output_names
from cracksys.labels.types import LabelSet
from cracksys.storage.base import Store
from cracksys.storage.destination import PAGE_RECORD_NAME, Destination
from cracksys.storage.locations import open_store, split_location


def open_error_directory(location: str, data_location: str, labels: LabelSet, *, overwrite: bool) -> Destination:
    """Return the destination `location` for the pictures of the errors on `labels`, read from `data_location`.

    Raise UsageError if it is inside the data, where its pictures would be read as photos, or if it has a user's file
    with the name of an output.
    """
    data_stores = _get_data_stores(data_location, labels)
    destination = Destination(location, PAGE_RECORD_NAME, protected_stores=data_stores, overwrite=overwrite)
    destination.require_replaceable(list_output_names())
    return destination


def _get_data_stores(data_location: str, labels: LabelSet) -> list[Store]:
    """Return `data_location` and the directories of `labels`, which a label file or a symlink can put outside it."""
    file_locations = [path for image in labels.images for path in (image.location, image.mask_location) if path]
    one_file_by_directory = {location.rpartition("/")[0]: location for location in file_locations}
    image_stores = [split_location(location)[0] for location in one_file_by_directory.values()]
    return [*map(open_store, [data_location, *labels.source_locations]), *image_stores]
