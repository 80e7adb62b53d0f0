"""Segments an image from box prompts with SAM2, through Hugging Face transformers."""

from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from numpy.typing import NDArray
from safetensors import SafetensorError
from transformers import Sam2Config, Sam2Model
from transformers.utils import logging

from permway.errors import InputError
from permway.training.hub import disable_hub_telemetry

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
FEATURE_STRIDES = (4, 8, 16)
REMEDY = "Set sam2 in the rule file to a directory that holds the model, or to its Hugging Face name and connect once."


class Sam2:
    """The network `name` (a Hugging Face name or a directory). Its input is resized to a square of `size_px`."""

    @disable_hub_telemetry()
    def __init__(self, name: str, size_px: int) -> None:
        self._size_px = size_px
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.set_num_threads(1)  # frames run in parallel instead, which gives the same masks on any number of cores
        logging.set_verbosity_error()  # the checkpoints hold a video tracker too, and each unused weight is reported
        logging.disable_progress_bar()
        try:
            # Once the weights are cached, a survey opens no connection and fetches no update.
            is_cached = Path(name).is_dir() or isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
            config = Sam2Config.from_pretrained(name, local_files_only=is_cached)
            config.prompt_encoder_config.image_size = size_px
            config.vision_config.backbone_feature_sizes = [[size_px // stride] * 2 for stride in FEATURE_STRIDES]
            model, loading_info = Sam2Model.from_pretrained(
                name,
                config=config,
                local_files_only=is_cached,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0][:200].rstrip(".")
            raise InputError(f"{name}: SAM2 could not be loaded ({cause}). {REMEDY}", parameter="rules") from error
        if loading_info["missing_keys"]:  # transformers would continue with random weights
            raise InputError(f"{name}: this is not a SAM2 model. {REMEDY}", parameter="rules")
        self._model = model.to(self._device).eval()

    def segment(self, image_bgr: NDArray[np.uint8], xyxy: NDArray[np.float32]) -> list[NDArray[np.bool_]]:
        """Return a (height, width) mask for each of the (n, 4) boxes in pixels. The image is embedded once."""
        height, width = image_bgr.shape[:2]
        square = cv2.resize(image_bgr, (self._size_px, self._size_px), interpolation=cv2.INTER_AREA)
        normalized = (square[..., ::-1] - IMAGENET_MEAN) / IMAGENET_STD
        pixel_values = torch.from_numpy(normalized).permute(2, 0, 1)
        prompts = torch.from_numpy(xyxy * self._size_px / np.array([width, height] * 2, np.float32))
        with torch.inference_mode():
            output = self._model(
                pixel_values=pixel_values[None].to(self._device),
                input_boxes=prompts[None].to(self._device),
                multimask_output=False,
            )
        mask_logits = output.pred_masks[0, :, 0].float().cpu().numpy()
        return [cv2.resize(logits, (width, height)) > 0 for logits in mask_logits]
