"""Small labelled images of coloured rectangles."""

import cv2
import numpy as np

CLASS_BGR = {"post": (40, 40, 230), "sign": (230, 60, 40)}
WIDTH, HEIGHT = 128, 96


def write_shapes_dataset(directory, photo_counts, seed=0):
    """Write a YOLO data set with `photo_counts` by split. The key "" gives a data set that is not split."""
    rng = np.random.default_rng(seed)
    for split, count in photo_counts.items():
        for subdirectory in ("images", "labels"):
            (directory / subdirectory / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = cv2.resize(rng.integers(70, 150, (6, 8, 3), np.uint8), (WIDTH, HEIGHT))
            lines = []
            for class_id, (color, size) in enumerate(zip(CLASS_BGR.values(), [(14, 50), (30, 24)], strict=True)):
                width, height = (size * rng.uniform(0.8, 1.2, 2)).astype(int)
                left, top = 64 * ((class_id + index) % 2) + rng.integers(64 - width), rng.integers(HEIGHT - height)
                image[top : top + height, left : left + width] = color
                box = (left + width / 2) / WIDTH, (top + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT
                lines.append(" ".join(map(str, (class_id, *box))))
            cv2.imwrite(str(directory / "images" / split / f"{split}{100 * index}.png"), image)
            (directory / "labels" / split / f"{split}{100 * index}.txt").write_text("\n".join(lines))
    (directory / "classes.txt").write_text("\n".join(CLASS_BGR), encoding="utf-8")
    return directory
