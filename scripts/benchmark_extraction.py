"""Time feature extraction beside a plain timm loop, and the model alone beside OpenVINO.

    pip install --no-deps openvino    # without its telemetry
    python scripts/benchmark_extraction.py SOURCE [--backbone NAME] [--image-size 224]

From the files, ours includes hashing and checking each, and writing the cache. By default it
has the device's quickest precision. The four take turns, and the table has the medians.
"""

import copy
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import timm
import torch
from PIL import Image
from timing import parser, seconds, show

from fewshot_uq.backbones.backbone import Backbone, load_backbone
from fewshot_uq.backbones.extraction import batch_size, extract
from fewshot_uq.backbones.precision import computing_in, quickest_precision
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.source import Source
from fewshot_uq.data.opening import open_source
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.screening import screen
from fewshot_uq.runtime.executors import Executor


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], size: int) -> None:
        self.paths = paths
        self.transform = timm.data.create_transform(size, crop_pct=1, interpolation="bicubic")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


@torch.inference_mode()
def plain_loop(model: torch.nn.Module, files: Files, device: torch.device) -> torch.Tensor:
    loader = torch.utils.data.DataLoader(files, 64, num_workers=torch.get_num_threads())
    return torch.cat([model(batch.to(device)).cpu() for batch in loader])


def uncached(backbone: Backbone, pool: Pool, device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as os.environ["FEWSHOT_UQ_CACHE"]:
        extract(backbone, screen(pool), device)


@dataclass
class ModelAlone:
    backbone: Backbone
    device: torch.device

    def to(self, device: torch.device) -> Self:
        return self

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        with computing_in(self.backbone.precision, self.device):
            return self.backbone.for_extraction.features(pixels.to(self.device)).cpu()


def openvino_loop(
    model: torch.nn.Module, batch: torch.Tensor, count: int, precision: str
) -> Callable[[], None]:
    """A stream on each core, which is its quickest way."""
    import openvino  # no dependency of the project

    converted = openvino.convert_model(model, example_input=batch, input=[batch.shape])
    settings = {
        "NUM_STREAMS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
    }
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(converted, "CPU", settings))

    def loop() -> None:
        for _ in range(count):
            queue.start_async(batch.numpy())
        queue.wait_all()

    return loop


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source")
    options.add_argument("--backbone", default=DEFAULT_BACKBONE)
    options.add_argument("--image-size", type=int, default=224)
    options.add_argument("--images", type=int, default=256, help="a multiple of 256")
    options.add_argument("--precision", choices=["float32", "bfloat16", "float16"])
    options.add_argument("--repeats", type=int, default=3)
    arguments = options.parse_args()
    device = torch.device(arguments.device)
    size = arguments.image_size
    pool = open_source(Source.model_validate(arguments.source)).take(np.arange(arguments.images))
    files = Files([image.name for image in pool.items], size)
    spec = BackboneSpec(model=arguments.backbone)
    precision = arguments.precision or quickest_precision(device)
    backbone = load_backbone(spec, size, None, precision=precision)
    model = copy.deepcopy(backbone.module)  # as its library gives it
    pixels = torch.randint(256, (batch_size(backbone, device), size, size, 3), dtype=torch.uint8)
    count = arguments.images // len(pixels)
    peer = openvino_loop(model, backbone.inputs(pixels).contiguous(), count, backbone.precision)
    alone = ModelAlone(backbone, device)
    model.to(device)(torch.zeros(2, 3, size, size, device=device))  # warms the device up
    loops = {
        "timm loop, from files": lambda: plain_loop(model, files, device),
        "Ours, from files": lambda: uncached(backbone, pool, device),
        "Ours, the model alone": lambda: list(Executor().map(alone, [pixels] * count, device)),
        "OpenVINO, the model alone": peer,
    }
    rounds = [[seconds(loop) for loop in loops.values()] for _ in range(arguments.repeats)]
    rates = [arguments.images / statistics.median(times) for times in zip(*rounds, strict=True)]
    row = [f"{arguments.backbone}, {size} px, {backbone.precision}", *rates]
    show([row], ["Images a second", *loops], arguments.device, 1)


if __name__ == "__main__":
    main()
