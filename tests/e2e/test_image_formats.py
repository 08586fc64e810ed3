"""Each kind of image gives the pixels that PIL gives torchvision, and prints nothing."""

import io
import struct
import subprocess
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image

from command import BINARY, TIMEOUT, TINY, refusal, write_image_folders

RANDOM = np.random.default_rng(0)
NOISE = Image.fromarray(RANDOM.integers(256, size=(19, 21, 4), dtype=np.uint8))
DEEP = RANDOM.integers(1 << 16, size=(19, 21), dtype=np.uint16)


def noise(mode: str) -> Image.Image:
    if mode in ("P", "PA"):
        return NOISE.convert("RGB").convert("P").convert(mode)
    return NOISE.convert(mode) if mode in ("RGBA", "LA") else NOISE.convert("RGB").convert(mode)


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def probe(*files: bytes) -> list[str]:
    for index, file in enumerate(files):
        Path(str(index)).write_bytes(file)
    command = [BINARY.with_name("image_probe"), *map(str, range(len(files)))]
    done = subprocess.run(command, capture_output=True, timeout=TIMEOUT, check=True)
    assert done.stderr == b""
    return done.stdout.decode(errors="replace").splitlines()


def pixels(file: bytes) -> np.ndarray:
    (line,) = probe(file)
    assert line[0].isdigit(), line
    return np.fromfile("0.rgb", np.uint8).reshape(*map(int, line.split()), 3)


def assert_like_pil(file: bytes, levels: int = 0) -> None:
    want = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"), int)
    np.testing.assert_allclose(pixels(file), want, rtol=0, atol=levels)


KINDS: list[tuple[str, str, dict[str, Any]]] = [
    ("JPEG", "L RGB CMYK", {}),
    ("JPEG", "L RGB", {"progressive": True, "restart_marker_blocks": 1}),
    ("JPEG", "RGB", {"keep_rgb": True, "comment": b"\xff\xd9\xff\xda"}),
    ("PNG", "1 L LA P RGB RGBA", {}),
    ("PNG", "1 L P", {"transparency": 1}),
    ("PNG", "RGB", {"transparency": (1, 2, 3), "icc_profile": b"not one"}),
    ("BMP", "1 L P RGB RGBA", {}),
    ("PPM", "1 L RGB", {}),
    ("GIF", "1 L P", {}),
    ("GIF", "P", {"transparency": 1, "interlace": False, "comment": "a,b"}),
    ("WEBP", "RGB RGBA", {}),
    ("WEBP", "RGB RGBA", {"lossless": True}),
    ("TIFF", "1 L LA P PA RGB RGBA CMYK I F", {}),
    ("TIFF", "1 L LA P RGB RGBA CMYK I F", {"compression": "tiff_lzw"}),
    ("TIFF", "L RGB", {"compression": "tiff_adobe_deflate"}),
    ("TIFF", "L RGB", {"compression": "packbits"}),
    ("TIFF", "L RGB YCbCr CMYK", {"compression": "jpeg"}),
    ("TIFF", "1", {"compression": "group4"}),
    ("TIFF", "RGB", {"big_tiff": True}),
    *(
        ("TIFF", "RGB", {"tiffinfo": {274: turn}, "compression": "tiff_lzw"})
        for turn in range(2, 9)
    ),
]


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [(kind, mode, options) for kind, modes, options in KINDS for mode in modes.split()],
    ids=str,
)
def test_what_pil_writes(kind: str, mode: str, options: dict[str, Any]) -> None:
    assert_like_pil(encoded(noise(mode), kind, **options), levels=int(mode == "CMYK"))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_the_first_of_several_frames(kind: str) -> None:
    first = noise("RGB")
    assert_like_pil(encoded(first, kind, save_all=True, append_images=[first.rotate(90)]))


def test_a_first_frame_that_covers_a_part() -> None:
    first = Image.new("RGBA", (40, 40))
    first.paste(noise("RGB"), (6, 10))
    frames = {"save_all": True, "append_images": [first.rotate(90)]}
    assert_like_pil(encoded(first, "WEBP", lossless=True, **frames))
    for options in [{}, {"transparency": 20}]:
        gif = encoded(noise("P"), "GIF", **options)
        gif = gif[:6] + struct.pack("<2H", 40, 30) + gif[10:]
        assert_like_pil(gif.replace(b",\0\0\0\0\x15\0", b",\3\0\5\0\x15\0"))


@pytest.mark.parametrize("colours", [2, 4, 16])
@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "TIFF"])
def test_small_palettes(kind: str, colours: int) -> None:
    assert_like_pil(encoded(noise("RGB").quantize(colours), kind))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_of_grey_are_scaled_where_pil_would_clip_them(kind: str) -> None:
    got = pixels(encoded(Image.fromarray(DEEP), kind))
    np.testing.assert_allclose(got, np.dstack([DEEP / 257] * 3), rtol=0, atol=1)


@pytest.mark.parametrize(
    "file",
    [
        b"P1\n# a comment\n3 2\n101\n0 1 0\n",
        b"P2 2 2 100 0 33 # here too\n 66 100",
        b"P3\n1 2\n255\n1 2 3\n4 5 6\n",
        b"P5 2 1 255\n \n",
        b"P6\n1 1\n1023\n" + struct.pack(">3H", 4, 512, 1023),
    ],
)
def test_pnm_of_other_programs(file: bytes) -> None:
    assert_like_pil(file)


def bmp(bits: int, compression: int, height: int, extra: bytes, data: bytes) -> bytes:
    colours = len(extra) // 4 if bits <= 8 else 0
    header = struct.pack("<I2i2H6I", 40, 2, height, 1, bits, compression, 0, 0, 0, colours, 0)
    start = 54 + len(extra)
    return b"BM" + struct.pack("<3I", start + len(data), 0, start) + header + extra + data


def test_bmp_of_other_programs() -> None:
    masks = struct.pack("<3I", 0xFF0000, 0xFF00, 0xFF)
    assert_like_pil(bmp(24, 0, -2, b"", bytes(range(16))))
    assert_like_pil(bmp(32, 3, 2, masks, bytes(range(16))))
    assert_like_pil(bmp(24, 0, 2, bytes(68), bytes(range(18))))
    assert_like_pil(bmp(1, 0, 2, bytes(range(8)), b"\x40\0\0\0\x80\0\0\0"))
    assert_like_pil(bmp(4, 0, 2, bytes(range(12)), b"\x21\0\0\0\x02\0\0\0"))


def test_a_tiff_in_tiles() -> None:
    tile = RANDOM.bytes(16 * 16)
    tags = {256: 10, 257: 12, 258: 8, 259: 1, 262: 1, 322: 16, 323: 16, 324: 8, 325: len(tile)}
    entries = b"".join(struct.pack("<2H2I", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(tile))
    assert_like_pil(start + tile + struct.pack("<H", len(tags)) + entries + bytes(4))


def test_a_jpeg_with_stray_bytes() -> None:
    assert_like_pil(encoded(noise("RGB"), "JPEG").replace(b"\xff\xda", b"stray\xff\xda"))


def test_a_whole_image_that_cannot_be_decoded_is_not_skipped() -> None:
    run_lengths = bmp(8, 1, 1, bytes(range(8)), b"\2\1\0\1")
    for file in [encoded(noise("RGB"), "JPEG2000"), encoded(noise("F"), "PPM"), run_lengths]:
        Image.open(io.BytesIO(file)).load()
        assert probe(file)[0].startswith("refused: 0 is a ")


def test_an_image_that_cannot_be_decoded_stops_the_run() -> None:
    write_image_folders("data", train=2, val=1)
    Path("data/train/red/download.jpg").write_bytes(encoded(noise("RGB"), "JPEG2000"))
    assert "download.jpg is a JPEG 2000" in refusal(f"{TINY} --data data -e 1")


FORMATS = ["JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP", "TIFF"]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_is_cut_off_is_skipped(kind: str) -> None:
    file = encoded(noise("RGB"), kind)
    lines = probe(*(file[:size] for size in range(0, len(file) - 20, 13)))
    assert [line for line in lines if not line.startswith("skipped: ")] == []


@pytest.mark.parametrize("mode", ["RGB", "P"])
@pytest.mark.parametrize("kind", FORMATS)
def test_damage_crashes_nothing(kind: str, mode: str) -> None:
    image = noise("L" if mode == "P" and kind in ("JPEG", "PPM") else mode)
    whole = np.frombuffer(encoded(image, kind), np.uint8)
    files = np.tile(whole, (150, 1))
    random = np.random.default_rng(0)
    for file in files:
        file[random.integers(min(len(file), 200), size=2)] = random.integers(256, size=2)
    assert len(probe(*map(bytes, files))) == len(files)


def test_the_size_is_checked_from_the_header() -> None:
    def with_size(kind: str, at: int, layout: str) -> bytes:
        file = bytearray(encoded(noise("RGB"), kind))
        struct.pack_into(layout, file, at, 60000, 60000)
        if kind == "PNG":
            struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
        return bytes(file)

    tiff = encoded(noise("RGB"), "TIFF")
    for size in (19, 21):
        tiff = tiff.replace(struct.pack("<H2I", 4, 1, size), struct.pack("<H2I", 4, 1, 60000))
    files = [with_size("PNG", 16, ">2I"), with_size("BMP", 18, "<2I"), with_size("GIF", 6, "<2H")]
    for line in probe(*files, tiff, b"P6 60000 60000 255 "):
        assert "60000x60000 pixels, and the limit" in line
