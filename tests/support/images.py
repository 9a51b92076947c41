"""Generated images and label files that several test modules share."""

import io
from functools import cache

import numpy as np
from PIL import ExifTags, Image

from cracksys.synthetic.scenes import generate_scene, simulate_camera


@cache
def make_cracked_jpeg(seed=1, width=640, height=480):
    """Return a JPEG of concrete with one crack."""
    pixels, _ = generate_scene(seed, width, height)
    return simulate_camera(pixels)


@cache
def make_clean_jpeg(seed=2, width=640, height=480):
    """Return a JPEG of concrete with no crack."""
    pixels, _ = generate_scene(seed, width, height, ())
    return simulate_camera(pixels)


def encode_image(image, image_format, **options):
    """Return `image`, an array or a Pillow image, as a file in `image_format`. `options` go to `Image.save`."""
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, image_format, **options)
    return file.getvalue()


def encode_tiff(pixels, **options):
    """Return `pixels` as a TIFF. `options` go to `tifffile.imwrite`, which writes layouts that Pillow cannot."""
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def make_exif(**tags):
    """Return EXIF data with `tags`, each in the IFD in which cameras write it."""
    exif = Image.Exif()
    for name, value in tags.items():
        ifd = exif if name in ("Orientation", "Make", "Model", "Software") else exif.get_ifd(ExifTags.IFD.Exif)
        ifd[ExifTags.Base[name]] = value
    return exif


def make_drone_jpeg(pixels, rangefinder_status="Normal", xmp_attributes="", **tags):
    """Return `pixels` as a drone's JPEG, with a GPS position, a laser distance of 5 m and the extra EXIF `tags`.

    `xmp_attributes` is added to the XMP. A tag that is None is omitted.
    """
    xmp = (
        f'<x xmlns:d="dji"><y d:LRFStatus="{rangefinder_status}" d:LRFTargetDistance="5.0" '
        f'd:RelativeAltitude="30" {xmp_attributes}/></x>'
    )
    tags = {"ExifImageWidth": pixels.shape[1], "ExifImageHeight": pixels.shape[0], "Software": "10.00.25.03"} | tags
    tags = {name: value for name, value in tags.items() if value is not None}
    exif = make_exif(Make="DJI", Model="M30", DateTimeOriginal="2024:05:17 09:30:00", FocalLengthIn35mmFilm=50, **tags)
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (70.0, 15.0, 0.0)})
    return encode_image(pixels, "JPEG", exif=exif, xmp=xmp.encode())


def make_crop_files(count, size=128, first_index=0):
    """Return {path: JPEG} for the class directories `crack` and `no_crack`, with `count` crops in each."""
    files = {}
    for index in range(first_index, first_index + count):
        files[f"crack/{index}.jpg"] = make_cracked_jpeg(2 * index, size, size)
        files[f"no_crack/{index}.jpg"] = make_clean_jpeg(2 * index + 1, size, size)
    return files


def make_yolo_files(count, size=416):
    """Return {path: contents} for a YOLO dataset of `count` photos, each with the polygon of one crack."""
    files = {}
    for index in range(count):
        pixels, (crack,) = generate_scene(index, size, size)
        points = crack.centerline[::12]
        ring = np.vstack([np.subtract(points, (0, 7)), np.add(points[::-1], (0, 7))]) / size
        files[f"images/{index}.jpg"] = simulate_camera(pixels)
        files[f"labels/{index}.txt"] = ("0 " + " ".join(f"{value:.4f}" for value in ring.ravel())).encode()
    return files
