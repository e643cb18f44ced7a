"""The default detector: DETR (Carion et al., 2020) as trained on COCO, through transformers."""

import functools
import re
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from jaxfuse.errors import InputError, require, require_one_of

MODEL = "facebook/detr-resnet-50"
# Fixed, so that stored detections stay those of the weights in use.
REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
SHORTER_SIDE, LONGEST_SIDE = 560, 900
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
CLASSES, PERSON = 91, 1

# The file names its ResNet's weights as timm does. transformers' own ResNet is the same network,
# and spares users timm and torchvision.
_RENAMES: dict[str, Any] = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    r"layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
    r"\.conv(\d)\.": lambda found: f".layer.{int(found[1]) - 1}.convolution.",
    r"\.bn(\d)\.": lambda found: f".layer.{int(found[1]) - 1}.normalization.",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


@functools.cache
def load(dtype: str = "float32") -> Any:
    """The network, on the CPU. Its weights are downloaded once, to Hugging Face's cache."""
    require_one_of("detection.options.dtype", dtype, ("float32", "bfloat16"))
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig, logging
    except ImportError as error:
        raise InputError(
            f"the detector needs the detect extra ({error}): pip install '.[detect]' in a clone"
        ) from error
    try:
        weights = load_file(hf_hub_download(MODEL, "model.safetensors", revision=REVISION))
    except Exception as error:
        raise InputError(
            f"could not fetch {MODEL} from Hugging Face ({type(error).__name__}): run this once "
            "with a network, or set HF_HOME to a cache that holds it"
        ) from error
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    network, report = DetrForObjectDetection.from_pretrained(
        None,
        config=DetrConfig(
            backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=CLASSES
        ),
        state_dict={_renamed(key): value for key, value in weights.items()},
        output_loading_info=True,
    )
    # transformers would fill them with random numbers.
    require(not report["missing_keys"], f"this version of transformers cannot load {MODEL}")
    return network.eval()


def network_input(picture: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "3 _ _"]:
    sides = picture.shape[1::-1]
    zoom = min(SHORTER_SIDE / min(sides), LONGEST_SIDE / max(sides))
    width, height = (max(1, int(side * zoom + 1e-6)) for side in sides)
    resized = Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR)
    return np.moveaxis((np.asarray(resized, np.float32) / 255 - MEAN) / DEVIATION, 2, 0)


def detect(
    picture: UInt8[np.ndarray, "height width 3"], dtype: str = "float32"
) -> tuple[Float[np.ndarray, "100 4"], Float[np.ndarray, " 100"]]:
    """Every query's box, scored by the probability that it holds a person."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = load(dtype=dtype).to(device)
    pixels = torch.from_numpy(network_input(picture))[None].to(device)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
        output = network(pixels)
    centres, sizes = np.hsplit(output.pred_boxes[0].float().cpu().numpy(), 2)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    scores = output.logits[0].float().softmax(-1)[:, PERSON].cpu().numpy()
    return corners * np.tile(picture.shape[1::-1], 2), scores
