"""Trains the demo's detector on simulated flights: `python -m permway.demo.build_model`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from permway.demo.flight import Flight, FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.run import MODEL, PLAN
from permway.training.train import train_detector

SEEDS = {"train": range(100, 124), "val": range(200, 204)}  # disjoint from the demo's own seed
TRAINING_OPTIONS: dict[str, Any] = {"backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "size": 768, "epochs": 2}


def write_flight_dataset(flights_by_split: dict[str, list[Flight]], directory: Path) -> None:
    """Write the flights with exact labels."""
    for split, flights in flights_by_split.items():
        for flight in flights:
            write_flight(flight, directory / split / f"flight-{flight.seed}", exact_labels=True)


def _simulate_random_flight(seed: int) -> Flight:
    rng = np.random.default_rng(seed)
    plan: FlightPlan = replace(PLAN, step_m=25, height_m=rng.uniform(22, 30), pitch_deg=rng.uniform(-45, -37))
    return simulate_flight(plan, seed)


def _convert_to_float16(model: onnx.ModelProto) -> None:
    """Store the weights as float16, in place. Cast nodes convert them to float32 when the model is loaded."""
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def main() -> None:
    with TemporaryDirectory() as directory:
        dataset = Path(directory) / "simulated flights, for the demo only"
        write_flight_dataset(
            {split: list(map(_simulate_random_flight, seeds)) for split, seeds in SEEDS.items()}, dataset
        )
        result = train_detector(dataset, directory, **TRAINING_OPTIONS)
        model = onnx.load(result.model_path)
    _convert_to_float16(model)
    onnx.save(model, MODEL)
    print(f"AP50 on other simulated flights: {result.validation['all'].ap50:.3f}", MODEL, sep="\n")


if __name__ == "__main__":
    main()
