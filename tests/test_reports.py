import csv
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy import stats

from jaxfuse.images.files import read_image
from jaxfuse.metrics import METRICS
from jaxfuse.pipeline import rows as store
from jaxfuse.reports.pictures import first_share
from jaxfuse.reports.significance import paired_difference
from jaxfuse.reports.text import for_csv, for_markdown
from jaxfuse.settings.run import Report
from tests.conftest import FIGURES
from tests.test_run import table

AWKWARD = ["=1+1", "a_b&c", "a|b", "$x$", "$\\frac$", "[1] *50%* #~^{", "é中 <b>`", '@a,"b"']


def stored_run(scores, kinds=None, optimising=None, folder="out", data="made up"):
    """A run's folder from {method: {pair: (qabf, qcv)}}; None is a row that was never made."""
    entries = []
    for number, (method, pairs) in enumerate(scores.items()):
        ids = {pair: f"{number}-{place}" for place, pair in enumerate(pairs)}
        kind, optimises = (kinds or {}).get(method, "method"), ["qabf"] * (method == optimising)
        entries.append(store.Entry(method, kind, {"data": data}, optimises, ids))
        for pair, values in pairs.items():
            if values:
                row = {"scores": dict(zip(("qabf", "qcv"), values, strict=True)), "picture": None}
                store.write_row(Path(folder), ids[pair], row)
    plan = store.Plan("none", ["qabf", "qcv"], Report(), entries, [])
    store.write_plan(Path(folder), plan)


def test_the_best_is_marked_in_the_right_direction_among_fair_rivals(command):
    stored_run(
        {
            "sharp": {"x": (0.6, 300), "y": (0.8, 500)},
            "calm": {"x": (0.5, 100), "y": (0.5, 200)},
            "tuned": {"x": (0.9, 900), "y": (0.9, 900)},
            "partial": {"x": (0.99, 1), "y": None},
            "visible": {"x": (1, 0), "y": (1, 0)},
        },
        kinds={"visible": "source"},
        optimising="tuned",
    )
    assert command("report", "out").status == 1
    summary = table("summary")
    assert [row["Q^AB/F mark"] for row in summary] == ["best", "", "optimised", "", ""]
    assert [row["Qcv mark"] for row in summary] == ["", "best", "", "", ""]
    assert "| **0.700 ± 0.141** | 400.0 ± 141.4 |" in Path("out/summary.md").read_text()
    for name in ("summary", "frames", "differences"):
        assert "† This method optimises" in Path(f"out/{name}.md").read_text()


def test_an_optimising_baseline_is_ranked_and_its_losses_are_named(command):
    def make_scores(qabf, qcv):
        return {str(n): (qabf * (1 + n / 100), qcv * (1 + n / 100)) for n in range(5)}

    scores = {"trained": (0.7, 100), "better": (0.8, 300), "worse": (0.5, 400)}
    stored_run({name: make_scores(*pair) for name, pair in scores.items()}, optimising="trained")
    outcome = command("report", "out", "report.show=comparison", "report.sort=rank")
    assert [float(row["mean rank"]) for row in table("comparison")] == [1.5, 1.5, 3]
    assert [row["mean rank mark"] for row in table("comparison")] == ["optimised", "best", ""]
    markdown = Path("out/comparison.md").read_text()
    assert "| trained | 0.714† | **102.0** | 1.5† |" in markdown
    assert "| better | **0.816**⁺ | *306.0*⁻ | **1.5** |" in markdown
    assert "| worse | 0.510 | 408.0⁻ | 3.0 |" in markdown
    assert "trained loses in Q^AB/F to better." in outcome.out and "1.5†" in outcome.out
    assert Path("out/comparison.tex").read_text().count("dag") >= 4


def test_differences_are_against_the_chosen_method(command):
    stored_run({"a": {"x": (0.6, 3), "y": (0.8, 5)}, "b": {"y": (0.5, 2), "x": (0.5, 1)}})
    assert command("report", "out", "--against", "b").status == 0
    (row,) = table("differences")
    assert (row["method"], row["minus"], float(row["Q^AB/F"])) == ("a", "b", pytest.approx(0.2))
    plan = Path("out/plan.json")
    plan.write_text(plan.read_text().replace('"title": ""', '"title": "${ costs"'))
    assert "${ costs" in command("report", "out", "report.digits=1").out
    assert command("report", "out", "--against", "c").refused("choose from a, b")
    assert command("report", ".").refused("not the folder of a run")


def test_the_interval_agrees_with_scipys_paired_test():
    ours, theirs = np.random.default_rng(0).random((2, 9))
    _, interval, p = paired_difference(dict(enumerate(ours)), dict(enumerate(theirs)) | {99: 5})
    assert interval == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert p == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_a_run_of_format_version_1_opens(command):
    shutil.copytree(Path(__file__).parent / "stored/run-v1", "out")
    assert command("report", "out").status == 0
    stored = {row["pair"] + row["method"]: row for row in table("rows")}
    assert float(stored["flataverage"]["psnr"]) == pytest.approx(20 * np.log10(255 / 50))
    plan = Path("out/plan.json")
    plan.write_text(plan.read_text().replace('"version": 1', '"version": 99'))
    assert command("report", "out").refused("upgrade jaxfuse")


def test_escaping():
    assert [for_csv(text) for text in ("=1+1", " @a", "a=b")] == ["'=1+1", "' @a", "a=b"]
    assert for_markdown("a|b $x$ _c_ a_b&c\n") == r"a\|b \$x\$ \_c\_ a_b\&c "


@pytest.fixture
def awkward_run(command, write_pairs, tmp_path):
    folders = write_pairs(tmp_path / "a", tmp_path / "b", AWKWARD)
    words = "method=wavelet", "method.name='$\\nope$ =a|b'", "method.levels=1,2", "metrics=[qabf]"
    frames = "report.frames=[" + ",".join(f"'{name}'" for name in AWKWARD) + "]"
    assert command("run", "-m", "--sources", *folders, "-o", "out", *words, frames).status == 0


def test_awkward_names_stay_text_in_csv_markdown_and_plots(awkward_run):
    assert {row["pair"].removeprefix("'") for row in table("rows")} == set(AWKWARD)
    for path in Path("out").glob("*.csv"):
        with path.open(encoding="utf-8") as file:
            assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)
    lines = [line for line in Path("out/frames.md").read_text().splitlines() if line[:1] == "|"]
    assert {line.replace("\\|", "").count("|") for line in lines} == {6}
    # As mathematics, the method's name would not parse, and there would be no plot.
    assert Path("out/curve-method_levels.png").exists()


needs_latex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "pdftotext"))),
    reason="needs pdflatex with booktabs and IEEEtran, and pdftotext",
)


def typeset(*folders):
    """Every table, on each kind of page. Returns the text of the last."""
    files = [path for folder in folders for path in sorted(Path(folder).glob("*.tex"))]
    inputs = "".join(rf"\input{{{path}}}" for path in files)
    for kind in ("[conference]{IEEEtran}", "[twocolumn]{article}", "[12pt]{article}", "{article}"):
        document = rf"\documentclass{kind}\usepackage{{booktabs}}\begin{{document}}Text.{inputs}"
        Path("paper.tex").write_text(document + r"\end{document}")
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], input=b"", capture_output=True
        )
        assert done.returncode == 0, done.stdout[-1000:]
        assert not re.findall(rb"(?:Overfull|too large|multiply).*", done.stdout), kind
    return subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], text=True)


@needs_latex
def test_the_latex_compiles_and_shows_the_names(awkward_run):
    text = typeset("out")
    for name in ("=1+1", "b&c", "a|b", "*50%*", "U+4E2D"):
        assert name in text


@needs_latex
def test_table_i_is_one_float_in_one_column(command, data):
    words = "experiment=table1", "data.only=[1810,1815,1820]", "data.archive=null", "-o", "out"
    assert command("run", *words, "report.figures=false").status == 0
    assert re.findall(r"begin\{table.*?\}", Path("out/frames.tex").read_text()) == ["begin{table}"]
    text = typeset("out")
    assert "Table I" not in text and "paper, no. 2 0.3391 0.4218 0.4218" in text


@needs_latex
@pytest.mark.parametrize("seed", range(3))
def test_tables_of_any_size_fit_the_page(command, seed):
    rng = np.random.default_rng(seed)

    def names(count):
        letters = list("WMmwXil _.-é0123456789")
        return [
            "A" + "".join(rng.choice(letters, rng.integers(3, 9 + 25 * seed))) for _ in range(count)
        ]

    keys, entries = list(METRICS.usual)[: (16, 5, 2)[seed]], []
    methods, swept = names((40, 6, 3)[seed]), names(2 * seed)
    for number, (data, method, step) in enumerate(
        product(names(seed + 1), methods, range(seed + 1))
    ):
        ids = {f"pair {pair}": f"{number}-{pair}" for pair in range(3)}
        settings = {"data": data} | dict.fromkeys(swept, step / 7)
        entries.append(store.Entry(method, "method", settings, keys[:1] * (number == 1), ids))
        for row_id in ids.values():
            scores = dict(zip(keys, rng.normal(0, 10.0 ** (np.arange(len(keys)) % 4)), strict=True))
            store.write_row(Path("out"), row_id, {"scores": scores, "picture": None})
    store.write_plan(Path("out"), store.Plan("", keys, Report(figures=False), entries, names(9)))
    assert command("report", "out").status == 1
    assert "−" in typeset("out")
    assert not re.search(r"[ (]-(\{\})?\d\.\d", Path("out/differences.tex").read_text())


@pytest.fixture
def two_runs(command):
    """Seeded scores of four methods on two data sets."""
    rng, scores = np.random.default_rng(0), {}
    for data, means in (("day", (0.6, 0.7, 0.5, 0.62)), ("night", (0.6, 0.4, 0.5, 0.7))):
        scores[data] = {
            name: rng.normal([mean, 900 * mean], [0.02, 60], (8, 2))
            for name, mean in zip("abcd", means, strict=True)
        }
        pairs = {m: dict(zip("stuvwxyz", x.tolist(), strict=True)) for m, x in scores[data].items()}
        stored_run(pairs, folder=data, data=data)
    return scores


def test_merged_runs_make_one_table_with_places_ranks_and_corrected_tests(command, two_runs):
    outcome = command("report", "day", "night", "-o", "out", "report.figures=false")
    assert outcome.status == 0
    lines = {row["method"]: row for row in table("comparison")}
    ranks, raw, corrected = [], [], []
    for data, (column, label) in product(two_runs, enumerate(("Q^AB/F", "Qcv"))):
        values, name = np.array([x[:, column] for x in two_runs[data].values()]), f"{data} {label}"
        assert [float(row[name]) for row in lines.values()] == pytest.approx(values.mean(1))
        ranks.append(stats.rankdata(values.mean(1) * (-1, 1)[column]))
        marks = [{1: "best", 2: "second"}.get(rank, "") for rank in ranks[-1]]
        assert [row[f"{name} mark"] for row in lines.values()] == marks
        raw += [stats.ttest_rel(other, values[0]).pvalue for other in values[1:]]
        corrected += [float(lines[method][f"{name} p"]) for method in "bcd"]
    assert [float(row["mean rank"]) for row in lines.values()] == pytest.approx(np.mean(ranks, 0))
    holm = [max(q * sum(r >= q for r in raw) for q in raw if q <= p) for p in raw]
    assert corrected == pytest.approx(np.minimum(holm, 1))
    markdown = Path("out/comparison.md").read_text()
    assert len(re.findall(r"[\d*][⁺⁻]", markdown)) == sum(p < 0.05 for p in holm) < len(raw)
    assert "On day, a loses in Q^AB/F to b" in markdown and "jaxfuse's conventions" in markdown
    latex = Path("out/comparison.tex").read_text()
    for code in (r"\label{tab:out-comparison}", r"\multicolumn{2}{c}{night}", r"\underline"):
        assert code in latex
    assert not Path("day/comparison.md").exists()


def test_a_report_is_restyled_from_its_rows(command, two_runs):
    words = "report", "day", "night", "-o", "out", "report.figures=false"
    style = "report.metrics=[qcv]", "report.rows=[c,a]", "report.data=[night]", "report.digits=0"
    assert command(*words, *style, "report.deviations=true", "report.label=x").status == 0
    c = two_runs["night"]["c"][:, 1]
    _, _, _, first, second = re.findall(r"^\|.*", Path("out/comparison.md").read_text(), re.M)
    assert first == f"| c | **{c.mean():.0f} ± {c.std(ddof=1):.0f}**⁺ |" and second[:4] == "| a "
    assert r"\label{tab:x-summary}" in Path("out/summary.tex").read_text()
    assert command(*words, "report.sort=rank", "report.metrics=[qabf]").status == 0
    assert [row["method"] for row in table("comparison")] == list("dabc")
    for mistake, cause in {
        "report.metrics=[vif]": "vif was not scored",
        "report.rows=[e]": "choose from a, b, c, d",
        "report.digits={qabf:-1}": "from 0 to 8",
        "report.crops={s:[1,2]}": "left, top",
        "report.crops={q:[1,2,3,4]}": "no pair 'q'",
        "report.rowz=[a]": "rowz",
        "method=l1": "jaxfuse run",
    }.items():
        assert command(*words, mistake).refused(cause), mistake
    assert command("report", "day", "night", "-o", "day").refused("holds a run")


def test_merging_joins_what_agrees_and_keeps_the_rest_apart(command):
    stored_run({"a": {"x": (0.6, 3)}, "b": {"x": (0.5, 1)}}, folder="old")
    stored_run({"a": {"x": (0.6, 3), "y": (0.8, 5)}, "b": {"x": (0.4, 1)}}, folder="new")
    assert command("report", "old", "new", "-o", "out").status == 0
    found = [(row["method"], row["run"], row["pairs"]) for row in table("summary")]
    assert found == [("a", "", "2"), ("b", "old", "1"), ("b", "new", "1")]


def test_other_files_and_other_conventions_are_never_rivals(run, command, write_pairs, tmp_path):
    run("method=average", "metrics=[ssim]", "-o", "ours")
    run("method=wavelet", "metrics=[ssim]", "convention=cddfuse", "-o", "theirs")
    assert "Scores follow CDDFuse's" in Path("theirs/summary.tex").read_text()
    other = write_pairs(tmp_path / "a", tmp_path / "b", ["two", "one"])
    run("method=wavelet", "metrics=[ssim]", "--sources", *other, "-o", "other")
    assert command("report", "ours", "theirs", "other", "-o", "out").status == 0
    average, wavelet, *_ = table("comparison")
    assert [name for name in average if average[name] and name.endswith("SSIM")] == [
        "folders convention=jaxfuse SSIM"
    ]
    assert wavelet["folders convention=cddfuse SSIM"]
    assert wavelet["folders (other) convention=jaxfuse SSIM"]
    assert all(Path("out", row["picture"]).is_file() for row in table("rows") if row["picture"])


def test_a_crop_lies_where_it_is_put_and_is_enlarged_below_the_picture(run, command, folders):
    run("method=average")
    assert command("report", "out", FIGURES, "report.crops={two:[10,20,30,15]}").status == 0
    sheet, source = read_image("out/grid-folders.png")[..., :3], read_image(folders[0] / "two.png")
    # The first column, from the top: the picture with a red frame, and then the framed crop.
    is_red = (sheet == (255, 0, 0)).all(2)
    rows = np.flatnonzero(is_red.mean(1) > 0.8)
    top, across = rows[0], slice(*np.flatnonzero(np.diff(is_red[rows[0]]))[:2] + 1)
    grey = np.where(is_red, np.nan, sheet[..., 1])
    whole, part = grey[:top, across], grey[top : rows[-1] + 1, across]
    whole = whole[-6 - round(whole.shape[1] * 70 / 83) : -6]
    for drawn, expected in ((whole, source), (part, source[20:35, 10:40])):
        small = cv2.resize(drawn, expected.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        assert np.nanmean(np.abs(small - expected)) < 1
    assert command("report", "out", FIGURES, "report.crops={two:[70,0,30,9]}").status == 1


def test_a_share_map_finds_the_weights_of_a_known_blend():
    a, b = np.random.default_rng(0).integers(0, 200, (2, 64, 96))
    weight = np.where(np.arange(96) < 48, 0.9, 0.25)
    fused = weight * a + (1 - weight) * b + 30
    found = first_share(*(x.round().astype(np.uint8) for x in (a, b, fused)))
    np.testing.assert_allclose(found[:, :36], 0.9, atol=0.01)
    np.testing.assert_allclose(found[:, 60:], 0.25, atol=0.01)
