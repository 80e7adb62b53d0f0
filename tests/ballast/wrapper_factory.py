"""Bags with the topics of realsense-ros, serialized and written by rosbags."""

import struct
from functools import cache
from itertools import groupby

import cv2
import numpy as np
from realsense_factory import DATE_S, FPS, create_images
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

DEPTH_TO_COLOUR = np.eye(4)
DEPTH_TO_COLOUR[:3] = np.column_stack([Rotation.from_rotvec([0.01, -0.02, 0.03]).as_matrix(), [0.015, 0.001, -0.002]])
OPTICAL_TO_BODY = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)
EXTRINSICS_TYPE = "realsense2_camera_msgs/msg/Extrinsics"


def get_expected_latitude(number):
    return 52 + number * 1e-5


@cache
def load_typestore(is_ros1):
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    definition = "std_msgs/Header header\n" * is_ros1 + "float64[9] rotation\nfloat64[3] translation"
    typestore.register(get_types_from_msg(definition, EXTRINSICS_TYPE))
    if is_ros1:
        typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return typestore


def encode_rvl(depth):
    numbers, previous = [], 0
    runs = [list(run) for _, run in groupby(depth.ravel().tolist(), bool)]
    runs = [[], *runs, []] if runs[0][0] else [*runs, []]
    for zeros, readings in zip(runs[::2], runs[1::2], strict=False):
        numbers += len(zeros), len(readings)
        for reading in readings:
            difference, previous = reading - previous, reading
            numbers.append(2 * difference if difference >= 0 else -2 * difference - 1)
    digits = ""
    for number in numbers:
        *leading, last = map(int, reversed(f"{number:o}"))
        digits += "".join(f"{digit + 8:x}" for digit in leading) + str(last)
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<2I", *depth.shape[::-1]) + words.astype("<u4").tobytes()


def encode_depth(depth_mm, encoding):
    """Return the transport's suffix, and the pixels or the compressed bytes."""
    if encoding == "16UC1":
        return "", depth_mm
    if encoding == "32FC1":
        return "", np.where(depth_mm, depth_mm / 1000, np.nan).astype(np.float32)
    if encoding.startswith("16UC1; jpeg"):
        return "/compressed", cv2.imencode(".jpg", np.uint8(depth_mm >> 8))[1].tobytes()
    numerator, offset = 10_100, -1009  # compressed_depth_image_transport's defaults
    if encoding.startswith("32FC1"):
        depth_mm = np.where(depth_mm, np.rint(numerator * 1000 / depth_mm.clip(1) + offset), 0).astype(np.uint16)
    data = encode_rvl(depth_mm) if encoding.endswith("rvl") else cv2.imencode(".png", depth_mm)[1].tobytes()
    return "/compressedDepth", struct.pack("<i2f", 0, numerator, offset) + data


def encode_colour(colour_bgr, encoding):
    if "compressed" in encoding:
        return "/compressed", cv2.imencode(".jpg" if "jpeg" in encoding else ".png", colour_bgr)[1].tobytes()
    if encoding == "bayer_rggb8":
        rows, columns = np.indices(colour_bgr.shape[:2])
        return "", colour_bgr[rows, columns, 2 - rows % 2 - columns % 2]
    conversions = {"rgb8": cv2.COLOR_BGR2RGB, "bgra8": cv2.COLOR_BGR2BGRA, "yuv422_yuy2": cv2.COLOR_BGR2YUV_YUY2}
    return "", cv2.cvtColor(colour_bgr, conversions[encoding])


class MessageFactory:
    def __init__(self, is_ros1):
        self.is_ros1, self.typestore = is_ros1, load_typestore(is_ros1)

    def create(self, type_name, *arguments, **keywords):
        return self.typestore.types[type_name.replace("/", "/msg/")](*arguments, **keywords)

    def create_header(self, time_s, frame_id=""):
        stamp = self.create("builtin_interfaces/Time", int(time_s), round(time_s % 1 * 1e9))
        return self.create("std_msgs/Header", *[0] * self.is_ros1, stamp, frame_id)

    def create_image(self, header, encoding, data):
        if isinstance(data, bytes):
            return self.create("sensor_msgs/CompressedImage", header, encoding, np.frombuffer(data, np.uint8))
        pixels = np.frombuffer(data.tobytes(), np.uint8)
        return self.create("sensor_msgs/Image", header, *data.shape[:2], encoding, 0, data[0].nbytes, pixels)

    def create_camera_info(self, header, shape, focal_px):
        height, width = shape[:2]
        matrix = np.array([focal_px, 0, (width - 1) / 2, 0, focal_px, (height - 1) / 2, 0, 0, 1])
        matrices = np.zeros(5), matrix, np.eye(3).ravel(), np.zeros(12)
        region = self.create("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.create("sensor_msgs/CameraInfo", header, height, width, "plumb_bob", *matrices, 0, 0, region)

    def create_extrinsics(self, pose):
        fields = *[self.create_header(0)] * self.is_ros1, pose[:3, :3].T.ravel(), pose[:3, 3].copy()
        return self.create("realsense2_camera_msgs/Extrinsics", *fields)

    def create_static_transforms(self, depth_to_colour):
        edges = [
            ("link", "depth_frame", np.eye(4)),
            ("depth_frame", "depth_optical_frame", OPTICAL_TO_BODY),
            ("link", "color_frame", OPTICAL_TO_BODY @ np.linalg.inv(depth_to_colour) @ OPTICAL_TO_BODY.T),
            ("color_frame", "color_optical_frame", OPTICAL_TO_BODY),
        ]
        transforms = []
        for parent_id, child_id, pose in edges:
            translation = self.create("geometry_msgs/Vector3", *pose[:3, 3])
            rotation = self.create("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
            transform = self.create("geometry_msgs/Transform", translation, rotation)
            header = self.create_header(0, parent_id)
            transforms.append(self.create("geometry_msgs/TransformStamped", header, child_id, transform))
        return self.create("tf2_msgs/TFMessage", transforms)

    def create_fix(self, time_s, latitude, status):
        status = self.create("sensor_msgs/NavSatStatus", status, 1)
        return self.create("sensor_msgs/NavSatFix", self.create_header(time_s), status, latitude, 21, 0, np.zeros(9), 0)


def open_writer(path, storage):
    """`storage` is "bag", "sqlite3" or "mcap", and optionally a compression: "bag lz4", "mcap storage"."""
    container, _, compression = storage.upper().partition(" ")
    if container == "BAG":
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 50_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[container])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return writer


def write_wrapper_bag(
    path,
    numbers,
    storage="mcap",
    *,
    cameras=("/camera/camera",),
    depth_streams=("depth",),
    depth_encoding="16UC1",
    colour_encoding="rgb8",
    extrinsics_topic=DEPTH_TO_COLOUR,
    tf_static=None,
    gnss_clock_offset_s=None,
    create_images=create_images,
    depth_focal_px=50,
    colour_focal_px=70,
):
    """`colour_encoding`, `extrinsics_topic`, `tf_static` and `gnss_clock_offset_s` omit their topic if None."""
    is_ros1 = storage.startswith("bag")
    factory, connections = MessageFactory(is_ros1), {}
    serialize = factory.typestore.serialize_ros1 if is_ros1 else factory.typestore.serialize_cdr

    def write_message(topic, arrival_s, message):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=factory.typestore)
        writer.write(connections[topic], round(arrival_s * 1e9), serialize(message, message.__msgtype__))

    def write_image(prefix, time_s, image, encoding, focal_px):
        is_depth, is_unaligned = "depth" in prefix, prefix.endswith("/depth")
        header = factory.create_header(time_s, "depth_optical_frame" if is_unaligned else "color_optical_frame")
        suffix, data = (encode_depth if is_depth else encode_colour)(image, encoding)
        topic = f"{prefix}/{'image_rect_raw' if is_unaligned else 'image_raw'}{suffix}"
        arrival_s = time_s + (0.02 if is_depth else 0.09)  # colour arrives nearly a frame late
        write_message(topic, arrival_s, factory.create_image(header, encoding, data))
        write_message(f"{prefix}/camera_info", arrival_s, factory.create_camera_info(header, image.shape, focal_px))

    with open_writer(path, storage) as writer:
        if tf_static is not None:
            write_message("/tf_static", DATE_S, factory.create_static_transforms(tf_static))
        for camera in cameras if extrinsics_topic is not None else ():
            write_message(f"{camera}/extrinsics/depth_to_color", DATE_S, factory.create_extrinsics(extrinsics_topic))
        for number in numbers:
            time_s, (depth, colour) = DATE_S + number / FPS, create_images(number)
            for index, camera in enumerate(cameras):
                for stream in depth_streams:
                    focal_px = depth_focal_px + index if stream == "depth" else colour_focal_px
                    write_image(f"{camera}/{stream}", time_s, depth, depth_encoding, focal_px)
                if colour_encoding:
                    write_image(f"{camera}/color", time_s, colour, colour_encoding, colour_focal_px)
            if gnss_clock_offset_s is not None:
                latitude, status = (10, -1) if number % 5 == 3 else (get_expected_latitude(number), 0)  # -1 is no fix
                fix = factory.create_fix(time_s + gnss_clock_offset_s, latitude, status)
                write_message("/gnss/fix", time_s + 0.02, fix)
    return path
