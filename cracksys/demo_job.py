"""The demo command: scan a few photos, draw their cracks, and write a report."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg

import cracksys
from cracksys.errors import CracksysError
from cracksys.imaging.drawing import draw_cracks
from cracksys.imaging.read import decode_image
from cracksys.models.bundle import ModelBundle
from cracksys.settings import DemoSettings
from cracksys.storage.base import Store
from cracksys.storage.destination import Destination, require_unprotected
from cracksys.storage.locations import open_store
from cracksys.synthetic.scenes import generate_scene, simulate_camera
from cracksys.tables.scan_output import ScanOutput
from cracksys.tables.schema import compute_photo_id
from cracksys.tables.summary import ScanSummary

_MAX_ANNOTATED_PHOTOS = 12
_MAX_PRINTED_CRACKS = 10
_MAX_FILE_STEM_LENGTH = 100
_JPEG_QUALITY = 88

_CRACK_WIDTHS_PX_BY_PATH = {
    "B-0417/pier/generated-1.jpg": (9, 3),
    "B-0417/deck/generated-2.jpg": (5,),
    "B-1120/abutment/generated-3.jpg": (2,),
    "B-1120/pier/generated-4.jpg": (),
    "B-2203/deck/generated-5.jpg": (),
}
_GENERATED_SIZE_PX = (2400, 1600)
_GENERATED_SCAN_OPTIONS: dict[str, Any] = {"path_pattern": "{bridge_id}/{element}/*", "mm_per_px": 0.2}
_TRUNCATED_PHOTO_PATH = "B-2203/pier/generated-cut-short.jpg"
_TRUNCATED_SIZE_BYTES = 50_000


def run_demo(settings: DemoSettings) -> str:
    """Scan `settings.photos`, or generated photos if it is None, into `settings.to`, and return the text to print."""
    output_store = open_store(settings.to)
    paragraphs = []
    if settings.photos:
        source_store = open_store(settings.photos)
        require_unprotected(settings.to, [source_store])
        scan_options = {}
    else:
        source_store = output_store.open_child("generated")
        scan_options = _GENERATED_SCAN_OPTIONS
        _generate_photos(source_store)
        paragraphs.append(_describe_generated_photos())

    run_store = output_store.open_child(_compute_run_directory_name(source_store))
    tables_location = run_store.get_uri("tables")
    summary = cracksys.scan(source_store.location, tables_location, **scan_options)
    assert isinstance(summary, ScanSummary)  # This is not a dry run.
    # Omit the file count and duration of this run: on a few photos they measure only the start-up.
    paragraphs.append(str(replace(summary, seconds=0, scanned=None)))

    cracks = _read_cracks(tables_location).sort_by([("length_px", "descending")])
    paragraphs.append(_format_crack_table(cracks[:_MAX_PRINTED_CRACKS]))
    with Destination(
        run_store.get_uri("pictures"), "demo", protected_stores=[source_store], overwrite=settings.overwrite
    ) as destination:
        _write_annotated_photos(source_store, cracks, destination)
        destination.validate()  # A conflict in either directory must leave both unchanged.
        report_location = cracksys.report(tables_location, run_store.get_uri("report"), overwrite=settings.overwrite)
    paragraphs.append(f"Annotated photos: {destination.store.location}\nOpen the report: {report_location}")
    return "\n\n".join(paragraphs)


def _generate_photos(source_store: Store) -> None:
    """Write the generated photos and one truncated file to `source_store`.

    Existing files are not rewritten, so that a repeated demo has nothing to rescan.
    """
    existing_paths = {file_info.path for file_info in source_store.list_files()}
    for seed, (path, crack_widths_px) in enumerate(_CRACK_WIDTHS_PX_BY_PATH.items()):
        if path not in existing_paths:
            pixels, _ = generate_scene(seed, *_GENERATED_SIZE_PX, crack_widths_px)
            source_store.write(path, simulate_camera(pixels))
    if _TRUNCATED_PHOTO_PATH not in existing_paths:
        first_photo = source_store.read(next(iter(_CRACK_WIDTHS_PX_BY_PATH)))
        source_store.write(_TRUNCATED_PHOTO_PATH, first_photo[:_TRUNCATED_SIZE_BYTES])


def _describe_generated_photos() -> str:
    """Return the notice that the scanned photos are synthetic."""
    crack_count = sum(map(len, _CRACK_WIDTHS_PX_BY_PATH.values()))
    return (
        f"These photos are generated, with {crack_count} known cracks and one truncated file. "
        "The bridge ids and the scale are fictitious.\n"
        "To scan real photos: cracksys demo DIRECTORY"
    )


def _compute_run_directory_name(source_store: Store) -> str:
    """Return a directory name that is specific to `source_store` and the bundled model.

    A scan output is bound to one source and one model, and the demo must also run on other photos or after an upgrade.
    """
    digest = compute_photo_id(source_store.location + ModelBundle.load(None).card.model_id)
    return f"scan-{digest[:6]}"


def _read_cracks(tables_location: str) -> pa.Table:
    """Return the whole `cracks` table of the scan at `tables_location`."""
    scan_output = ScanOutput(tables_location)
    return pa.concat_tables(scan_output.read_shard(index).cracks for index in scan_output.list_shard_indices())


def _format_crack_table(cracks: pa.Table) -> str:
    """Return a fixed-width text table with a line for each row of `cracks`."""
    lines = [f"{'score':>5} {'length_px':>9} {'width_px':>8}  {'box':<24} path"]
    for crack in cracks.to_pylist():
        width = f"{'≤' if crack['width_is_upper_bound'] else ''}{crack['width_px']}"
        box = "{x_min},{y_min} to {x_max},{y_max}".format(**crack)
        lines.append(f"{crack['score']:5.2f} {crack['length_px']:9.0f} {width:>8}  {box:<24} {crack['path']}")
    return "\n".join(lines)


def _write_annotated_photos(source_store: Store, cracks: pa.Table, destination: Destination) -> None:
    """Draw `cracks` on the first `_MAX_ANNOTATED_PHOTOS` of their photos, and write those to `destination`."""
    photo_paths = list(dict.fromkeys(cracks["path"].to_pylist()))
    for photo_number, path in enumerate(photo_paths[:_MAX_ANNOTATED_PHOTOS], 1):
        try:
            pixels = decode_image(source_store.read(path))
        except CracksysError:  # The photo is missing or too large to decode whole. The report covers both cases.
            continue
        annotated_pixels = draw_cracks(pixels, cracks.filter(pc.field("path") == path).to_pylist())
        file_stem = path.rpartition("/")[2].rpartition(".")[0][:_MAX_FILE_STEM_LENGTH]
        jpeg_bytes = simplejpeg.encode_jpeg(annotated_pixels, _JPEG_QUALITY)
        destination.write(f"{photo_number:02d}-{file_stem}.jpg", jpeg_bytes)
