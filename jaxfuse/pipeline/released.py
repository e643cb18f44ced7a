"""What release 0.1.0 stored: its keys, and its run folders, which kept no record of their files."""

import importlib.util
import itertools
from pathlib import Path
from typing import Any

from jaxfuse.keys import digest, file_digest, file_digests, file_name
from jaxfuse.methods import NAMES
from jaxfuse.pipeline import rows
from jaxfuse.pipeline.pictures import picture_origin
from jaxfuse.pipeline.store import RECORD_NAME, Record, Store
from jaxfuse.settings.fusion import Fusion

# Its keys hold hashes of its source: of the package, and of the method's module.
_PACKAGE = "f34bf059368f57879f1fd7f1"
_BASELINES = "average", "wavelet", "laplacian", "guided"
_TARGETS = {
    **{name: (f"baselines.{name}", "e30efa8c6cc57e14c0e0caa1") for name in _BASELINES},
    **dict.fromkeys(("l1", "l2", "l0"), ("sparse.fuse_sparse", "6c87c40b6f6d5bd85f2b8e7f")),
    "multiscale": ("multiscale.multiscale", "711cf31d5a14675b617b708e"),
    "refined": ("refined.refined", "287b370e7e5e4904bd5f8425"),
}
_MULTISCALE = {
    **{"thermal": True, "levels": 7, "gradient": 4.5, "pooling": 0.75, "inheritance": 0.6},
    **{"sharpness": 8.0, "brightness": 1.3, "headroom": 0.5, "infrared": 0.2, "hot_lift": 3.0},
    **{"hot_threshold": 2.0, "hot_favour": 3.5, "denoise": False, "denoise_strength": 1.0},
}
# The methods that have been redesigned since, with the defaults that they had.
_REDESIGNED: dict[str, dict[str, Any]] = {
    "multiscale": _MULTISCALE,
    "refined": _MULTISCALE | {"steps": 100, "step_size": 1.5, "tie": 0.0004},
}
_ADDED = {
    **{"input.palette": "auto", "method.colour": False, "output.metadata": True},
    **dict.fromkeys(("input.bands", "input.align", "input.sizes", "input.rate", "output.palette")),
}
# How its tables, and its plots, begin.
_BEGINNINGS = {
    ".md": (b"## ",),
    ".tex": (rb"\begin{table}[htbp]\centering\footnotesize",),
    ".csv": (b"frame,", b"method,", b"pair,method,"),
    ".png": (b"\x89PNG",),
}


def fingerprint(settings: Fusion) -> str:
    """Its key for a fusion that was asked for in the same words."""
    name, method, flat = settings.method.kind, vars(settings.method), settings.effective()
    if name in _REDESIGNED:
        kept = {k: v for k, v in flat.items() if k == "method.name" or not k.startswith("method.")}
        chosen = {k: v for k, v in settings.chosen().items() if k != "method"}
        flat = kept | {f"method.{k}": v for k, v in _REDESIGNED[name].items()} | chosen
    if name in _TARGETS:
        target, module = _TARGETS[name]
        flat["method._target_"] = f"jaxfuse.methods.{target}"
    else:
        module = _module_digest(method.get("_target_", ""))
    stored = settings.dictionary.path and file_digest(settings.dictionary.path)
    return digest([_as_it_was(flat), stored, [_PACKAGE, module]])


def contender_key(kind: str, name: str, viewing: dict[str, Any], origin: Any) -> str | None:
    """Its key for a line of a run's tables. None if today's code would give other pictures."""
    if not isinstance(origin, Fusion):
        return digest([name, kind, _as_it_was(viewing), _PACKAGE])
    if origin.method.has_plugin or origin.method.kind in _REDESIGNED:
        return None
    return digest([{key: viewing[key] for key in ("data", "channels")}, fingerprint(origin)])


def _as_it_was(flat: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flat.items() if (key, value) not in _ADDED.items()}


def _module_digest(target: str) -> str:
    module = target.rpartition(".")[0]
    spec = importlib.util.find_spec(module) if module else None
    if not (spec and spec.origin):
        return ""
    source = Path(spec.origin)
    is_package = spec.submodule_search_locations
    return digest(file_digests(sorted(source.parent.rglob("*.py")) if is_package else [source]))


def adopt_run(folder: Path, plan: rows.Plan) -> None:
    """Put its pictures, tables and plots on record, once."""
    if plan.version > 1 or (folder / RECORD_NAME).exists():
        return
    stores: dict[Path, Store] = {}
    for path in (folder / "rows").glob("*.json"):
        row = rows.read_row(folder, path.stem)
        if row and row["picture"] and file_digest(folder / row["picture"]) == row["picture_digest"]:
            picture = folder / row["picture"]
            store = stores.setdefault(picture.parent, Store(picture.parent))
            origin = picture_origin(picture.parent.name, [*row["inputs"].values()], [None, None])
            facts = {key: row.get(key) for key in ("seconds", "patches", "unconverged", "nonzeros")}
            store.note(picture.name, picture.read_bytes(), Record(origin, facts))
            if (atoms := picture.with_suffix(".npz")).is_file():
                store.note(atoms.name, atoms.read_bytes())
    tables = "frames", "summary", "differences"
    names = [f"{name}.{suffix}" for name in tables for suffix in ("md", "tex", "csv")]
    for path in (folder / name for name in [*names, "rows.csv", *_plot_names(plan)]):
        if path.is_file() and (contents := path.read_bytes()).startswith(_BEGINNINGS[path.suffix]):
            Store(folder).note(path.name, contents)


def _plot_names(plan: rows.Plan) -> list[str]:
    settings = [entry.settings for entry in plan.entries]
    keys = list(dict.fromkeys(file_name(key) for one in settings for key in one))
    shown = dict.fromkeys(
        (entry.settings["data"], pair)
        for entry in plan.entries
        for pair in plan.report.frames or list(entry.rows)[:2]
    )
    figures = [f"figure{n}-{file_name(pair)}" for n, (_, pair) in enumerate(shown, 1)]
    names = [*figures, *(f"{name}-qabf" for name in figures), *(f"curve-{key}" for key in keys)]
    names += ["atoms", *(f"heat-{a}-{b}" for a, b in itertools.permutations(keys, 2))]
    return [f"{name}.png" for name in names]


def jobs_of(folder: Path, plan: rows.Plan) -> list[rows.JobSettings]:
    """Its plans list no jobs, but each row holds its job's settings."""
    jobs = []
    for entry in plan.entries:
        row = next(filter(None, (rows.read_row(folder, id) for id in entry.rows.values())), None)
        if row and entry.kind == "method" and entry.method in NAMES:
            method = row["config"]["method"]
            if entry.method != "custom":
                method.pop("_target_", None)
            jobs.append({"method": entry.method, "settings": row["config"]})
    return jobs
