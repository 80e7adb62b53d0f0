import cv2
import numpy as np
import pytest

from permway.datasets import LabelledPhoto
from permway.detection.boxes import Boxes
from permway.training.augmentation import MosaicSampler, StoredSample, TrainingSample
from permway.training.batches import WORKER_COUNTS, BatchDataset, Step, load_batches
from permway.training.samples import choose_input_size, choose_mosaic_size, extract_samples, store_samples


def create_white_box_sample(left, top, right, bottom, class_id=0):
    image = np.zeros((200, 300, 3), np.uint8)
    image[top:bottom, left:right] = 255
    return TrainingSample(image, np.float32([[left, top, right, bottom, class_id]]))


@pytest.mark.parametrize("single_image_probability", [0, 1])
def test_boxes_follow_their_objects_under_any_transform(single_image_probability, monkeypatch, tmp_path):
    monkeypatch.setattr("permway.training.augmentation.apply_color_jitter", lambda image, rng: image)
    samples = [create_white_box_sample(40, 30, 52, 140), create_white_box_sample(200, 150, 230, 170)]
    sampler = MosaicSampler(store_samples(samples, tmp_path / "samples"), 320, 256)
    rng, white_px, boxed_px, fill_fractions = np.random.default_rng(0), 0, 0, []
    for _ in range(60):
        sample = sampler.draw_sample(rng, single_image_probability)
        white_mask = (sample.image.min(axis=2) > 127).astype(np.uint8)
        white_px += white_mask.sum()
        for left, top, right, bottom, _ in sample.targets.round().astype(int):
            inside = white_mask[top:bottom, left:right]
            boxed_px += inside.sum()
            fill_fractions.append(np.prod(cv2.boundingRect(inside)[2:]) / inside.size)
    assert len(fill_fractions) > 30
    assert np.percentile(fill_fractions, 20) > 0.85  # the boxes are no larger than the objects
    assert boxed_px / white_px > 0.9  # nor smaller


def test_rare_class_is_oversampled(tmp_path):
    samples = [create_white_box_sample(10, 10, 30, 30)] * 99 + [create_white_box_sample(10, 10, 30, 30, class_id=1)]
    sampler = MosaicSampler(store_samples(samples, tmp_path / "samples"), 320, 320)
    rng = np.random.default_rng(0)
    assert np.concatenate([sampler.draw_sample(rng, 0).targets[:, 4] for _ in range(50)]).mean() > 0.1


def test_a_batch_depends_on_its_step_and_not_on_the_workers(tmp_path, monkeypatch):
    samples = store_samples([create_white_box_sample(40, 30, 52, 140)], tmp_path / "samples")
    dataset, steps = BatchDataset(MosaicSampler(samples, 128, 128), 2, seed=0), [Step(0, False), Step(1, False)]
    first, second = load_batches(dataset, steps, "cpu")
    monkeypatch.setitem(WORKER_COUNTS, "cpu", 1)
    (resumed,) = load_batches(dataset, iter(steps[1:]), "cpu")
    assert resumed.images.equal(second.images) and not resumed.images.equal(first.images)
    assert [rows.tolist() for rows in resumed.targets] == [rows.tolist() for rows in second.targets]


def test_large_photo_gives_one_zoomed_sample_of_an_object_and_its_part(tmp_path):
    image = np.zeros((1500, 2000, 3), np.uint8)
    image[400:700, 1000:1030], image[600:640, 1030:1042] = (0, 0, 255), (0, 255, 0)
    cv2.imwrite(str(tmp_path / "photo.jpg"), image)
    boxes = Boxes.from_arrays([(1030, 600, 1042, 640), (1000, 400, 1030, 700)], ["weights", "mast"])
    photo = LabelledPhoto(tmp_path / "photo.jpg", 2000, 1500, boxes)

    overview, zoomed = extract_samples(photo, ["mast", "weights"], 480)

    assert overview.image.shape == (360, 480, 3)
    assert zoomed.targets[:, 3] - zoomed.targets[:, 1] == pytest.approx(
        4 * (overview.targets[:, 3] - overview.targets[:, 1]), rel=0.01
    )
    for left, top, right, bottom, class_id in zoomed.targets.round().astype(int):
        assert zoomed.image[top:bottom, left:right, class_id].mean() > 200


@pytest.mark.parametrize(
    ("width", "side", "expected_size"),
    [(4000, 400, 640), (4000, 80, 960), (11000, 40, 1280), (848, 10, 864), (320, 100, 320)],
)
def test_input_size_fits_the_smallest_class_without_upscaling(width, side, expected_size):
    boxes = Boxes.from_arrays([(0, 0, side, side), (0, 0, width / 2, width / 2)], ["weights", "mast"])
    assert choose_input_size([LabelledPhoto(None, width, width * 3 // 4, boxes)]) == expected_size


def test_mosaic_size_grows_with_object_size():
    assert choose_mosaic_size([StoredSample(None, 0, (1280, 960), np.float32([[0, 0, 20, 60, 0]]))]) == (512, 512)
    assert min(choose_mosaic_size([StoredSample(None, 0, (1280, 960), np.float32([[0, 0, 40, 800, 0]]))])) > 800
