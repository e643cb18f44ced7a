"""The `jaxfuse` command. Each subcommand imports what it needs, so `--help` is instant."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from jaxfuse import __version__
from jaxfuse.errors import InputError, require
from jaxfuse.methods import DEFAULT, NAMES
from jaxfuse.metrics.conventions import CONVENTIONS, OURS

_OTHERS = ", ".join(name for name in NAMES if name != DEFAULT)
_SETTINGS_HELP = f"""settings are key=value, for example:
{textwrap.fill(f"  method={DEFAULT} (default), {_OTHERS}", subsequent_indent="    ")}
  method.lam=3e-4  coding.lam=3e-3  patch.size=8  patch.stride=4  seed=0
`jaxfuse run --cfg job method=l1` lists every key with its default."""
_FUSE_HELP = f"""examples:
  jaxfuse fuse ir.png photo.jpg -o out.png          aligned, if they are not
  jaxfuse fuse FLIR.jpg -o out.png output.palette=iron
  jaxfuse fuse IR_DIR VIS_DIR -o OUT_DIR
  jaxfuse fuse ir.mp4 vis.mp4 -o out.mp4
  jaxfuse fuse thermal.tif rgb.tif -o out.tif       GeoTIFFs, by their coordinates
  jaxfuse fuse STACK_DIR -o out.png

{_SETTINGS_HELP}"""
_ALIGN_HELP = "then reuse it:\n  jaxfuse fuse IR VIS -o OUT --alignment alignment.json"
_LEARN_HELP = "settings are key=value, for example:\n  patch.size=8  dictionary.atoms=256  seed=0"
_SCORE_HELP = "give the input settings that the fusion had, for example:\n  input.align_to=2"
_REPORT_HELP = """settings are report.KEY=value, for example:
  'report.metrics=[qabf,vif]'  'report.rows=[l1,multiscale]'  report.sort=rank  report.digits=2
  report.deviations=true  'report.crops={1810:[60,120,90,60]}'"""
_RUN_HELP = f"""examples:
  jaxfuse run experiment=table1
  jaxfuse run -m method=l1,l2 coding.lam=1e-3,1e-2 patch.size=8,12 patch.stride=2,4
  jaxfuse run -m method=multiscale,guided --sources IR_DIR VIS_DIR

{_SETTINGS_HELP}
Hydra's own flags work too; --hydra-help lists them."""
_TRAIN_HELP = """examples:
  jaxfuse train -o model.npz                          from random weights, on JAXFUSE_DATA
  jaxfuse train --sources IR_DIR VIS_DIR -o mine.npz  fine-tune the shipped weights
  jaxfuse train -m loss.edge_transfer=0.5,1 -o DIR    one checkpoint for each value
  jaxfuse fuse IR VIS -o out.png method.checkpoint=mine.npz

Repeat an interrupted command to resume it."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxfuse: error: {message}; see `{self.prog} --help`\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxfuse", description="Fuse images from different sensors.")
    parser.add_argument("--version", action="version", version=f"jaxfuse {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    demo = command("demo", "fuse and score a generated scene; needs no files", _SETTINGS_HELP)
    demo.add_argument("-o", "--output", type=Path, help="the side-by-side picture to write")
    demo.add_argument("--overwrite", action="store_true", help="replace an existing output")

    fuse = command("fuse", "fuse files, folders, videos, maps or a focus stack", _FUSE_HELP)
    fuse.add_argument("sources", nargs="+", metavar="SOURCE", help="infrared first")
    fuse.add_argument("-o", "--output", type=Path, required=True, help="a file, or a folder")
    fuse.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    fuse.add_argument("--sequence", action="store_true", help="the folders hold frames of a video")
    fuse.add_argument("--dictionary", metavar="FILE", help="use this saved dictionary")
    fuse.add_argument("--save-dictionary", metavar="FILE", help="save the learned dictionary")

    align = command("align", "save the alignment of two cameras, and a picture of it", _ALIGN_HELP)
    align.add_argument("sources", nargs="+", metavar="SOURCE", help="files, folders or videos")
    align.add_argument(
        "-o", "--output", type=Path, default=Path("alignment.json"), help="default: %(default)s"
    )
    align.add_argument("--overwrite", action="store_true", help="replace existing outputs")

    learn = command("learn", "learn one dictionary from many images", _LEARN_HELP)
    learn.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, folder or pattern")
    learn.add_argument("-o", "--output", type=Path, required=True, help="the .npz file to write")
    learn.add_argument("--overwrite", action="store_true", help="replace an existing output")

    score = command("score", "score a fused file, or a folder, against its sources", _SCORE_HELP)
    score.add_argument("sources", nargs="+", metavar="PATH", help="the sources, then the fusion")
    score.add_argument(
        "--metric", action="append", help="a key, or module.function; may be repeated"
    )
    score.add_argument("--json", action="store_true", help="print JSON")
    score.add_argument(
        "--channels",
        choices=("luma", "mean"),
        help="score colour on luma, or as the mean over R, G and B; default: the convention's",
    )
    score.add_argument(
        "--convention", choices=CONVENTIONS, default=OURS, help="compute the metrics as they do"
    )
    score.add_argument("--truth", type=Path, metavar="PATH", help="the ideal result, to add scores")
    score.add_argument(
        "--sequence", action="store_true", help="the folders hold frames; add flicker"
    )

    for user in (fuse, score):
        user.add_argument("--alignment", metavar="FILE", help="use what `jaxfuse align` saved")

    run = command("run", "evaluate methods on a data set: experiments and sweeps", _RUN_HELP)
    run.add_argument("-m", "--multirun", action="store_true", help="sweep comma-separated values")
    run.add_argument("-o", "--output", metavar="DIR", help="the folder for rows and reports")
    run.add_argument("--sources", nargs=2, metavar=("A", "B"), help="two folders or patterns")
    run.add_argument("--published", action="append", metavar="DIR", help="other people's results")

    train = command("train", "train or fine-tune the default method's network", _TRAIN_HELP)
    train.add_argument("-o", "--output", type=Path, help="a .npz file, or with -m a directory")
    train.add_argument("-m", "--multirun", action="store_true", help="sweep comma-separated values")
    train.add_argument(
        "--sources", nargs=2, metavar=("IR", "VIS"), help="two directories or patterns"
    )
    train.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    train.add_argument("--cfg", choices=["job"], help="print every setting and exit")

    report = command("report", "merge runs, or restyle their tables and figures", _REPORT_HELP)
    report.add_argument("sources", nargs="+", metavar="DIR", help="the folder of a run")
    report.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: the run's, or outputs/merged"
    )
    report.add_argument("--against", metavar="METHOD", help="compare the others with this one")
    for writer in (run, report):
        writer.add_argument("--overwrite", action="store_true", help="replace files of your own")
    return parser


def _refuse_strays(words: list[str]) -> None:
    require(not words, f"unrecognised arguments: {' '.join(words)}")


def _is_setting(word: str) -> bool:
    """Whether a word is key=value, and not a file with such a name."""
    return bool(
        re.match(r"[+~]{0,2}[A-Za-z_][\w./@]*=|~[a-z][\w.]*$", word)
    ) and not os.path.lexists(word)


def _with_whole_matrices(argv: Sequence[str]) -> list[str]:
    """A shell splits a pasted matrix at its spaces."""
    words: list[str] = []
    for word in argv:
        last = words[-1] if words else ""
        if last.startswith("input.homography=") and last.count("[") > last.count("]"):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _dispatch(argv: list[str]) -> int:
    if argv[-2:-1] in (["-sc"], ["--shell-completion"]):
        from jaxfuse.commands.hydra_app import complete

        return complete(argv[-1])
    args, extra = _parser().parse_known_args(_with_whole_matrices(argv))
    _quieten_decoders()
    words = extra if args.command in ("run", "train") else [*getattr(args, "sources", []), *extra]
    overrides = [word for word in words if _is_setting(word)]
    others = [word for word in words if word not in overrides]
    if args.command == "run":
        from jaxfuse.commands.run import run

        _enable_cache_checksums()
        flags = {key: getattr(args, key) for key in ("output", "sources", "overwrite")}
        published = args.published or []
        return run(overrides, others, is_sweep=args.multirun, published=published, **flags)
    if args.command == "train":
        _refuse_strays(others)
        from jaxfuse.commands.train import run_training

        _enable_cache_checksums()
        return run_training(
            overrides,
            args.output,
            sources=args.sources,
            is_sweep=args.multirun,
            overwrite=args.overwrite,
            print_config=bool(args.cfg),
        )
    if args.command == "report":
        _refuse_strays([word for word in extra if word.startswith("-")])
        require(others, "name the folder of a run")
        from jaxfuse.commands.config import quoted
        from jaxfuse.commands.report import report_folders

        overrides += [f"report.against={quoted(args.against)}"] if args.against else []
        return report_folders(
            [*map(Path, others)], overrides, args.output, overwrite=args.overwrite
        )

    _refuse_strays(others if args.command == "demo" else [w for w in extra if w.startswith("-")])
    paths = [Path(word) for word in others]
    _check_sources(paths)
    _enable_cache_checksums()
    if args.command == "score":
        require(len(paths) > 1, "score takes two or more sources and their fusion")
        from jaxfuse.commands.score import score_paths
        from jaxfuse.images.settings import Input

        is_set = overrides or args.alignment or args.sequence
        input = _settings(args, overrides).input if is_set else Input()
        flags = {key: getattr(args, key) for key in ("channels", "convention", "truth", "sequence")}
        return score_paths(paths, input, args.metric, as_json=args.json, **flags)
    if args.command == "demo":
        from jaxfuse.commands.demo import demo

        return demo(args.output, _settings(args, overrides))
    if args.command == "learn":
        from jaxfuse.commands.learn import learn

        return learn(paths, args.output, _settings(args, ["method=l1", *overrides]))
    if args.command == "align":
        from jaxfuse.commands.align import align_paths

        return align_paths(paths, args.output, _settings(args, overrides))
    from jaxfuse.commands.fuse import fuse_paths

    return fuse_paths(paths, args.output, _settings(args, overrides))


def _enable_cache_checksums() -> None:
    """This imports JAX, so it is called only after the arguments have been validated."""
    from jaxfuse.execute.compiling import enable_cache_checksums

    enable_cache_checksums()


def _quieten_decoders() -> None:
    """jaxfuse has a limit of its own, and says itself what is wrong with a file."""
    import logging

    warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")
    for library in ("tifffile", "imagecodecs", "rasterio"):
        logging.getLogger(library).addHandler(logging.NullHandler())


def _check_sources(paths: list[Path]) -> None:
    """The commonest mistake is told before JAX loads."""
    from jaxfuse.images.pairing import is_collection

    if not any(map(is_collection, paths)):
        for path in paths:
            path.stat()


def _settings(args: argparse.Namespace, overrides: list[str]) -> Any:
    keys = {
        "overwrite": "output.overwrite",
        "sequence": "input.sequence",
        "alignment": "input.homography",
        "dictionary": "dictionary.path",
        "save_dictionary": "dictionary.save",
    }
    flags = {key: value for flag, key in keys.items() if (value := vars(args).get(flag))}
    if overrides:
        from jaxfuse.commands.config import compose_fusion, quoted

        return compose_fusion(overrides + [f"{key}={quoted(x)}" for key, x in flags.items()])
    # Importing Hydra, and composing with it, would add an eighth to the command's time.
    from jaxfuse.settings.fusion import from_keywords

    return from_keywords(DEFAULT, flags)


def _say(kind: str, message: object) -> None:
    print(f"jaxfuse: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def _warn(message: object, *_: Any, **__: Any) -> None:
    """JAX's cache only saves time: a read-only home or a full disk changes no result."""
    trouble = re.match(r"Error (\w+) persistent compilation cache entry for '(.*?)'", str(message))
    if not trouble:
        _say("warning", message)
    elif trouble[1] == "reading":
        # JAX never replaces an entry, and its warning gives only the start of the file's name.
        for path in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{trouble[2]}-*-cache"):
            with suppress(OSError):
                path.unlink()


def _configure_jax() -> None:
    """Through the environment, so that JAX stays unimported and sweep workers inherit it."""
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache_directory = platformdirs.user_cache_path("jaxfuse") / "compiled"
        # Entries are machine code, so the cache stays disabled if it cannot be made private.
        with suppress(OSError):
            cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            cache_directory.chmod(0o700)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Otherwise each job takes three quarters of a GPU's memory as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def main(argv: Sequence[str] | None = None) -> int:
    _configure_jax()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has no arrows, nor most of the world's file names.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Spares the exit a search through JAX's objects, a tenth of a second.
    atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = _warn
        warnings.filterwarnings("always", "Error reading persistent compilation cache")
        try:
            return _dispatch(sys.argv[1:] if argv is None else list(argv))
        except InputError as error:
            _say("error", error)
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError:
            _say("error", "out of memory")
        except KeyboardInterrupt:
            _say("stopped", "interrupted; finished files are kept")
            return 130
    return 1
