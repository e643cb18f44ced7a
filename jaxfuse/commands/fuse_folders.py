"""`jaxfuse fuse`, from folders to a folder."""

from dataclasses import replace
from pathlib import Path

from jaxfuse.atomic import check_writable, identities
from jaxfuse.commands.outputs import (
    UNDO_ALIGNMENT,
    check_outputs,
    print_summary,
    protected,
    save_dictionary_if_asked,
    warn_of_repeats,
)
from jaxfuse.errors import require
from jaxfuse.images.pairing import IMAGE_SUFFIXES, pair_collections
from jaxfuse.images.tiff import is_map
from jaxfuse.images.writing import check_format
from jaxfuse.pipeline.dictionaries import load_dictionary
from jaxfuse.pipeline.folders import FolderFusion
from jaxfuse.pipeline.runner import report_failures
from jaxfuse.settings.fusion import Fusion

MOST_WINDOWS_SHOWN = 5


def fuse_folders(folders: list[Path], output: Path, settings: Fusion) -> int:
    pairs, problems = pair_collections(folders)
    inputs = [path for paths in pairs.values() for path in paths]
    if settings.output.format is None and is_map(next(iter(pairs.values()))[-1]):
        settings = replace(settings, output=replace(settings.output, format="tif"))
    _check_output_folder(output, inputs, settings)
    warn_of_repeats(list(pairs.values()))
    job = FolderFusion(pairs, output, settings, protected(inputs, settings))
    failures = job.run()
    save_dictionary_if_asked(job.pictures.dictionary, settings)

    for move, count in job.alignments.most_common():
        print(f"aligned {count} of {len(pairs)} pairs: {move}; {UNDO_ALIGNMENT}")
    for palette, count in job.palettes.most_common():
        print(f"{folders[0]}: palette {palette} for {count} of {len(pairs)} pairs")
    for (source, window), count in job.windows.most_common(MOST_WINDOWS_SHOWN):
        folder = folders[min(source, len(folders) - 1)]
        print(f"{folder}: window {window} for {count} of {len(pairs)} pairs")
    if len(job.windows) > MOST_WINDOWS_SHOWN:
        print(f"and {len(job.windows) - MOST_WINDOWS_SHOWN} more windows")
    print_summary(job.totals)
    if job.older:
        print(f"{len(job.older)} are from another version of jaxfuse; --overwrite makes them again")
    kept, failed = job.totals["kept"], len(failures)
    print(f"{output}: {len(pairs) - kept - failed} written, {kept} already done, {failed} failed")
    return report_failures(failures, problems)


def _check_output_folder(output: Path, inputs: list[Path], settings: Fusion) -> None:
    require(
        output.is_dir() or not (output.exists() or output.suffix.lower() in IMAGE_SUFFIXES),
        f"the sources are folders, so the output must be one too, not the file {output}",
    )
    require(
        not identities([output]) & identities({path.parent for path in inputs}),
        f"{output} holds the inputs; write the results to a folder of their own",
    )
    require(
        settings.input.sequence or not settings.dictionary.save,
        "each pair learns its own dictionary; to save one for all, pass --sequence, "
        "or use `jaxfuse learn`",
    )
    check_format(output / f"*{settings.output.suffix}", settings.output.depth)
    if settings.dictionary.path:
        load_dictionary(settings.dictionary.path, settings.patch.size)
    output.mkdir(parents=True, exist_ok=True)
    check_writable(output)
    check_outputs(None, inputs, settings)
