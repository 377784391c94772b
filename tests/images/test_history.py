"""Scientific outputs say how they were made, each in its format's own place."""

from xml.etree import ElementTree

import mrcfile
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from samples import noisy, photo

import ttc_tools

PLANE = noisy(photo("camera")[100:148, 200:248]).astype(np.float32)


def history(model, name="denoise"):
    made = f"ttc {ttc_tools.__version__} denoise bundle={name} sha256={model.manifest.sha256[:16]}"
    return f"{made} strength=0.5 steps=4"


def written(model, path, output=None, **options):
    return ttc_tools.process(model, path, output, strength=0.5, **options)[0].output


def test_fits_gets_history_cards_after_its_own(denoiser):
    fits.writeto("a.fits", PLANE, fits.Header([("HISTORY", "flat-fielded")]))
    assert " ".join(fits.getheader(written(denoiser, "a.fits"))["HISTORY"]) == f"flat-fielded {history(denoiser)}"


@pytest.mark.parametrize("count", [1, 10])
def test_mrc_gets_labels_even_if_they_are_full(count, denoiser):
    with mrcfile.new("a.mrc", PLANE) as file:
        file.header.label[:count], file.header.nlabl = [b"step %d" % number for number in range(count)], count
    with mrcfile.open(written(denoiser, "a.mrc")) as file:
        labels = " ".join(file.get_labels())
    assert labels.startswith("step 0 ")
    assert labels.endswith(f"step {count - 1} {history(denoiser)}")


@pytest.mark.parametrize("strip", [False, True])
def test_ome_gets_an_annotation_that_its_image_refers_to(strip, denoiser):
    tifffile.imwrite("a.ome.tif", PLANE, metadata={"MapAnnotation": {"dye": "DAPI"}})
    with tifffile.TiffFile(written(denoiser, "a.ome.tif", strip_metadata=strip)) as tiff:
        root = ElementTree.fromstring(tiff.ome_metadata)
        assert (tiff.asarray().shape, tiff.pages[0].software.endswith(history(denoiser))) == (PLANE.shape, True)
    (comment,) = root.iterfind("{*}StructuredAnnotations/{*}CommentAnnotation")
    assert comment.findtext("{*}Value") == history(denoiser)
    assert root.find("{*}Image")[-1].get("ID") == comment.get("ID")


def test_a_local_bundle_is_known_by_its_hash_alone_and_a_microscopes_settings_stay_whole(denoiser):
    denoiser.save("patient 7.safetensors")
    tifffile.imwrite("a.tif", PLANE, software="SI.version = 2016\nSI.zoom = 2")
    with tifffile.TiffFile(written(local := ttc_tools.load("patient 7.safetensors"), "a.tif")) as tiff:
        assert tiff.pages[0].software == "SI.version = 2016\nSI.zoom = 2"
        assert tiff.pages[0].tags[11].value == history(local, "local")
