"""`jaxfuse learn`: one dictionary from any number of images."""

from pathlib import Path

from tqdm import tqdm

from jaxfuse.commands.outputs import check_outputs
from jaxfuse.errors import require
from jaxfuse.images.files import read_image
from jaxfuse.images.pairing import is_collection, list_images
from jaxfuse.pipeline.dictionaries import save_dictionary
from jaxfuse.pipeline.stages import learn_from_images
from jaxfuse.settings.fusion import Fusion


def learn(sources: list[Path], output: Path, settings: Fusion) -> int:
    """Return the exit status."""
    paths: list[Path] = []
    for source in sources:
        found = list_images(source) if is_collection(source) else [source]
        require(found, f"no images in {source}")
        paths += found
    check_outputs(output, paths, settings)
    images = (
        (str(path), read_image(path)) for path in tqdm(paths, "reading", unit="file", delay=2)
    )
    dictionary = learn_from_images(images, settings)
    check_outputs(output, paths, settings)  # again, as the file may have appeared meanwhile
    save_dictionary(output, dictionary)
    print(f"wrote {output}: {dictionary.shape[1]} atoms, from {len(paths)} images")
    return 0
