import struct
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from permway.errors import InputError
from permway.files.images import open_photo, read_header, read_photo
from permway.files.semaphore import WeightedSemaphore


def create_noise_image(width=320, height=200):
    return Image.fromarray(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_size_and_boxes_are_upright(tmp_path, suffix, orientation):
    stored, exif = Image.new("RGB", (96, 64)), Image.Exif()
    stored.paste("white", (8, 16, 40, 24))
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(path := tmp_path / f"p{suffix}", exif=exif)
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored)

    header, pixels = read_header(path), read_photo(path)
    assert (header.width, header.height) == upright.size == pixels.shape[1::-1]
    assert header.stored_size == (96, 64)
    assert Image.fromarray(pixels[..., 0] > 128).getbbox() == upright.getbbox()
    assert header.to_upright(np.array([stored.getbbox()])).tolist() == [list(upright.getbbox())]


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16", "CMYK"])
def test_every_color_mode_is_decoded_to_three_uint8_channels(tmp_path, mode):
    Image.new(mode, (30, 20)).save(path := tmp_path / ("p.jpg" if mode == "CMYK" else "p.png"))
    assert (read_photo(path).shape, read_photo(path).dtype) == ((20, 30, 3), np.uint8)


@pytest.mark.parametrize(("min_long_side", "expected_width"), [(None, 320), (161, 320), (160, 160), (50, 80), (10, 40)])
def test_a_jpeg_is_decoded_no_larger_than_needed(tmp_path, min_long_side, expected_width):
    create_noise_image().save(path := tmp_path / "p.jpg")
    assert read_photo(path, min_long_side).shape[1] == expected_width


@pytest.mark.parametrize(("suffix", "padding"), [(".jpg", b""), (".jpg", b"\0"), (".png", b"")])
@pytest.mark.parametrize("progressive", [False, True])
def test_truncated_photo_is_rejected(tmp_path, suffix, padding, progressive):
    create_noise_image().save(path := tmp_path / f"p{suffix}", progressive=progressive)
    original = path.read_bytes()
    path.write_bytes(original[: len(original) * 3 // 4] + padding * (len(original) // 4))
    with pytest.raises(InputError, match="cut short"):
        read_photo(path, 40)


def test_padding_after_a_complete_jpeg_is_ignored(tmp_path):
    create_noise_image().save(path := tmp_path / "p.jpg")
    path.write_bytes(path.read_bytes() + bytes(50_000))
    assert read_photo(path).shape == (200, 320, 3)


def test_150_megapixels_are_accepted_and_a_decompression_bomb_is_rejected(tmp_path):
    create_noise_image().save(path := tmp_path / "p.jpg")
    original = path.read_bytes()
    path.write_bytes(original.replace(struct.pack(">HH", 200, 320), struct.pack(">HH", 10652, 14204), 1))
    assert read_header(path).width == 14204
    path.write_bytes(original.replace(struct.pack(">HH", 200, 320), struct.pack(">HH", 60000, 60000), 1))
    with pytest.raises(InputError, match="over the limit"):
        read_photo(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupted_photos_match_their_header_or_raise_input_error(tmp_path, suffix):
    exif, rng = Image.Exif(), np.random.default_rng(0)
    exif[ExifTags.Base.Orientation] = 6
    create_noise_image(24, 16).save(path := tmp_path / f"p{suffix}", exif=exif)
    original = np.fromfile(path, np.uint8)
    for _ in range(150):
        corrupted = original.copy()
        corrupted[rng.integers(0, 250, 2)] = rng.integers(0, 256, 2)
        corrupted.tofile(path)
        with suppress(InputError):
            header = read_header(path)
            assert read_photo(path).shape == (header.height, header.width, 3)


def test_decoding_blocks_at_the_memory_limit(tmp_path, monkeypatch):
    create_noise_image().save(path := tmp_path / "large.tif")
    monkeypatch.setattr("permway.files.images._DECODE_MEMORY", WeightedSemaphore(4 * path.stat().st_size))
    with ThreadPoolExecutor(1) as executor:
        with open_photo(path) as pixels:
            future = executor.submit(read_photo, path)
            assert not wait([future], timeout=0.2).done
        assert (future.result() == pixels).all()
