"""Small RealSense files, laid out as the SDK writes them. The .bag container is written by rosbags."""

import sqlite3
import struct
from collections.abc import Callable
from compression.zstd import compress as compress_zstd
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np
from rosbags.rosbag1 import Writer

WIDTH, HEIGHT, FPS, DATE_S = 96, 64, 10, 1_790_000_000
DEPTH_TOPIC, COLOUR_TOPIC = "/device_0/sensor_0/Depth_0/", "/device_0/sensor_1/Color_0/"
DEPTH_UNIT_TOPIC = "/device_0/sensor_0/option/Depth_Units/value"


def get_expected_depth_m(number):
    return 1.5 + number / 100


def get_expected_bgr(number):
    return [number, 100, 200]


def create_images(number, unit_m=0.001):
    return (
        np.full((HEIGHT, WIDTH), round(get_expected_depth_m(number) / unit_m), np.uint16),
        np.full((HEIGHT, WIDTH, 3), get_expected_bgr(number), np.uint8),
    )


@dataclass(frozen=True)
class Rig:
    """A camera, and a function that returns its depth and colour images for a frame's number and depth unit."""

    width: int = WIDTH
    height: int = HEIGHT
    cameras: tuple = (
        (DEPTH_TOPIC, 50, 0),
        (COLOUR_TOPIC, 70, 0.015),
    )  # topic prefix, focal length in pixels, x offset in metres
    create_images: Callable = create_images

    @property
    def centre(self):
        return (self.width - 1) / 2, (self.height - 1) / 2


SMALL_RIG = Rig()


def serialize_bytes(data):
    return struct.pack("<I", len(data)) + data


def write_bag(
    path,
    numbers,
    *,
    unit_m=0.001,
    encoding="rgb8",
    compression="LZ4",
    clock_start_s=DATE_S,
    colour_lag_s=0.0,
    chunk_bytes=10_000,
    rig=SMALL_RIG,
):
    """`encoding` None omits the colour stream."""
    writer, connections = Writer(path), {}
    if compression:
        writer.set_compression(Writer.CompressionFormat[compression])
    writer.chunk_threshold = chunk_bytes
    size, (cx, cy) = struct.pack("<2I", rig.height, rig.width), rig.centre

    def write_message(topic, time_s, data):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, "any/msg/Bytes", msgdef="uint8 data", md5sum="0" * 32)
        writer.write(connections[topic], round(time_s * 1e9) + 1, data)

    def serialize_image(number, image, image_encoding):
        header = struct.pack(
            "<3I", number, clock_start_s + number // FPS, number % FPS * 10**9 // FPS
        ) + serialize_bytes(b"0")
        return (
            header
            + size
            + serialize_bytes(image_encoding.encode())
            + struct.pack("<BI", 0, image[0].nbytes)
            + serialize_bytes(image.tobytes())
        )

    with writer:
        write_message(DEPTH_UNIT_TOPIC, 0, struct.pack("<f", unit_m))
        for topic_prefix, focal_px, x_m in rig.cameras:
            camera_info = struct.pack("<I14d", 5, *[0] * 5, focal_px, 0, cx, 0, focal_px, cy, 0, 0, 1)
            camera_info += bytes(21 * 8 + 6 * 4 + 1)  # R, P, the binning and the region of interest
            write_message(
                topic_prefix + "info/camera_info", 0, bytes(16) + size + serialize_bytes(b"Brown Conrady") + camera_info
            )
            write_message(topic_prefix + "tf/0", 0, struct.pack("<7d", x_m, 0, 0, 0, 0, 0, 1))
        for number in numbers:
            depth, colour = rig.create_images(number, unit_m)
            arrival_s = (number - numbers[0]) / FPS
            write_message(DEPTH_TOPIC + "image/data", arrival_s, serialize_image(number, depth, "mono16"))
            system_ms = str((DATE_S + number / FPS) * 1000).encode()
            write_message(
                DEPTH_TOPIC + "image/metadata", arrival_s, serialize_bytes(b"system_time") + serialize_bytes(system_ms)
            )
            if encoding:
                pixels = colour if encoding == "bgr8" else colour[..., ::-1]
                write_message(
                    COLOUR_TOPIC + "image/data", arrival_s + colour_lag_s, serialize_image(number, pixels, encoding)
                )
    return path


def serialize_cdr(*fields):
    """Integers are uint32; text and bytes are length-prefixed."""
    data = b""
    for field in fields:
        data += bytes(-len(data) % 4)
        if isinstance(field, int):
            data += struct.pack("<I", field)
        else:
            data += serialize_bytes(field.encode() + b"\0" if isinstance(field, str) else field)
    return b"\0\1\0\0" + data


def write_db3(path, numbers, *, unit_m=0.001, png=False, zstd=False, rig=SMALL_RIG):
    cx, cy = rig.centre
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT UNIQUE, type TEXT)")
        database.execute("CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data BLOB)")

        def write_message(topic, time_s, data):
            database.execute("INSERT OR IGNORE INTO topics(name) VALUES (?)", [topic])
            row = round(time_s * 1e9), compress_zstd(data) if zstd else data, topic
            database.execute("INSERT INTO messages SELECT NULL, id, ?, ? FROM topics WHERE name = ?", row)

        write_message(DEPTH_UNIT_TOPIC, 0, serialize_cdr(f"{unit_m:f}"))
        for topic_prefix, focal_px, x_m in rig.cameras:
            camera_info = (
                f"width={rig.width};height={rig.height};fx={focal_px};ppx={cx};fy={focal_px};ppy={cy};coeffs=0,0,0,0,0"
            )
            write_message(topic_prefix + "camera_info", 0, serialize_cdr(camera_info))
            write_message(
                topic_prefix + "tf/ref_1", 0, serialize_cdr(f"rotation=1,0,0,0,1,0,0,0,1;translation={x_m},0,0")
            )
        for number in numbers:
            (depth, colour), arrival_s = rig.create_images(number, unit_m), number / FPS
            if png:
                depth_png, colour_png = (cv2.imencode(".png", image)[1].tobytes() for image in (depth, colour))
                depth_image = serialize_cdr(0, 0, "Depth", "16UC1; compressedDepth png", bytes(12) + depth_png)
                write_message(DEPTH_TOPIC + "image/data/compressedDepth", arrival_s, depth_image)
                write_message(
                    COLOUR_TOPIC + "image/data/compressed",
                    arrival_s,
                    serialize_cdr(0, 0, "", "rgb8; png compressed bgr8", colour_png),
                )
            else:
                # The padding after the encoding doubles as is_bigendian, which is 0.
                for topic_prefix, image, image_encoding in (
                    (DEPTH_TOPIC, depth, "mono16"),
                    (COLOUR_TOPIC, colour[..., ::-1], "rgb8"),
                ):
                    message = serialize_cdr(
                        0, 0, "", rig.height, rig.width, image_encoding, image[0].nbytes, image.tobytes()
                    )
                    write_message(topic_prefix + "image/data", arrival_s, message)
            for topic_prefix in DEPTH_TOPIC, COLOUR_TOPIC:
                write_message(
                    topic_prefix + "image/metadata",
                    arrival_s,
                    serialize_cdr(f"system_time=0;timestamp={(DATE_S + arrival_s) * 1000:f};"),
                )
    return path
