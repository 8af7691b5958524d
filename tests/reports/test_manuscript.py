import runpy
import shutil
from itertools import combinations
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image
from pypdf import PdfReader

from benchmarks.support.manuscript_study import EXAMPLE_NM_PER_PX, SITES, create_manuscript_study
from gbmcore.reports.export import export_study
from gbmcore.reports.export_directory import move_to_manuscript_directory, replace_export
from gbmcore.reports.figures import agreement as agreement_figures
from gbmcore.reports.figures import classes as class_figures
from gbmcore.reports.manuscript import files
from gbmcore.study.backup import restore
from gbmcore.study.results.agreement import EVERY_PATIENT
from gbmcore.study.results.example import load_example_image
from gbmcore.study.results.live import compute_full_analysis
from gbmcore.study.results.tables import Selection, get_overall_row
from tests.errors import raises_code
from tests.reports.manuscript_numbers import check_numbers

pytestmark = pytest.mark.slow

FIGURE_NAMES = ["flow", "method", "agreement", "classification", "rounds", "sites", "clinical"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_manuscript_study(tmp_path_factory.mktemp("manuscript"), shape=(384, 512))


@pytest.fixture(scope="module")
def export(study):
    """Return the directory of the study's manuscript, and its Matplotlib figures by name."""
    figures, build_figures = [], files.build_figures

    def record_figures(*arguments):
        figures.extend(build_figures(*arguments))
        return figures

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "build_figures", record_figures)
        export_study(study, study.folder.with_name("out"), manuscript=True)
    return study.folder.with_name("out"), {each.name: each.figure for each in figures}


def read_document_text(directory):
    return " ".join(docx.Document(directory / "manuscript/manuscript.docx").element.xpath("//w:t/text()"))


def run_script(directory):
    return runpy.run_path(str(directory / "manuscript/recompute.py"))["main"]()


def test_every_number_is_in_the_tables_and_the_script_reproduces_them(export, capsys):
    number_count, unsupported = check_numbers(export[0])
    assert unsupported == []
    assert number_count > 600
    assert run_script(export[0]) == 0
    assert {"slope", "icc", "kappa", "mcc", "difference_nm"} <= set(capsys.readouterr().out.split())


def test_both_checks_detect_an_altered_table(export, tmp_path):
    directory = shutil.copytree(export[0], tmp_path / "altered")
    table = pd.read_csv(directory / "agreement.csv")
    table.assign(icc=table["icc"] - 0.05).to_csv(directory / "agreement.csv", index=False)
    assert {title[:9] for title, _ in check_numbers(directory)[1]} == {"Agreement"}
    assert run_script(directory) == 1


def test_each_figure_has_three_formats_at_a_column_width_and_says_that_it_is_simulated(export):
    for number, name in enumerate(FIGURE_NAMES, start=1):
        path = export[0] / "manuscript" / f"figure_{number}_{name}.svg"
        assert "Simulated data" in path.read_text(encoding="utf-8")
        assert PdfReader(path.with_suffix(".pdf")).pages[0].mediabox.width == pytest.approx(174 / 25.4 * 72)
        with Image.open(path.with_suffix(".png")) as image:
            assert (round(image.info["dpi"][0]), image.width) == (300, int(174 / 25.4 * 300))
    assert "are simulated" in read_document_text(export[0])


def test_no_label_is_clipped_or_overlaps_another(export):
    for name, figure in export[1].items():
        undrawn = {
            tick.label1 if axis.get_label_position() != "right" else tick.label2
            for axes in figure.findobj(lambda artist: hasattr(artist, "xaxis"))
            for axis in (axes.xaxis, axes.yaxis)
            for tick in axis.majorTicks
            if not (
                axes.axison
                and min(axis.get_view_interval()) <= tick.get_loc() <= max(axis.get_view_interval())
            )
        }
        texts = [text for text in {*figure.findobj(Text)} - undrawn if text.get_visible() and text.get_text()]
        boxes = {text: text.get_window_extent() for text in texts}
        assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == [], (
            name
        )
        assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == [], name


def test_page_and_file_plot_the_same_values(study, export):
    tables = compute_full_analysis(study, Selection()).tables
    row = get_overall_row(tables["agreement"], comparison=EVERY_PATIENT)
    for plot, axes in zip(
        (agreement_figures.plot_regression, agreement_figures.plot_bland_altman),
        export[1]["agreement"].axes[-2:],
        strict=True,
    ):
        traces = {trace.name: trace for trace in plot(tables["pairs"], row).data}
        lines = {line.get_label(): line.get_xydata().T for line in axes.lines}
        for name in ("In training", "Outside training"):
            np.testing.assert_array_equal(lines[name], [traces[name].x, traces[name].y])
    boxes = class_figures.plot_thickness_by_class(tables["svm_predictions"]).data
    box_lines = [line for line in export[1]["classification"].axes[1].lines if len(line.get_ydata()) == 5]
    assert [sorted({*line.get_ydata()}) for line in box_lines] == [[*box.q1, *box.q3] for box in boxes]


def test_scale_bar_spans_its_label(export):
    axes = export[1]["method"].axes[0]
    [bar] = axes.findobj(lambda artist: isinstance(artist, Rectangle) and artist.get_gid() == "scale_bar")
    assert "1 µm" in [text.get_text() for text in axes.findobj(Text)]
    image_width_nm = 512 * EXAMPLE_NM_PER_PX
    assert bar.get_window_extent().width / axes.get_window_extent().width == pytest.approx(
        1000 / image_width_nm
    )


def test_default_manuscript_has_no_micrograph_site_name_or_date(study, export):
    tables = compute_full_analysis(study, Selection()).tables
    assert len(np.unique(load_example_image(study, tables, with_pixels=True).pixels)) > 50
    for name in ("method", "agreement"):
        images = [axes.images[0].get_array() for axes in export[1][name].axes if axes.images]
        assert images and all(len(np.unique(image)) <= 4 for image in images)
    paths = [path for pattern in ("*.csv", "*.svg", "*.txt") for path in export[0].rglob(pattern)]
    text = read_document_text(export[0]) + "".join(path.read_text(encoding="utf-8") for path in paths)
    assert [each for each in (*SITES, "2019-07-23", "Simulated reader") if each in text] == []
    with raises_code("micrographs_need_manuscript"):
        export_study(study, export[0], micrographs=True)


def test_dictionary_explains_every_column_of_every_analysis(export):
    dictionary = pd.read_csv(export[0] / "data_dictionary.csv")
    assert dictionary[dictionary["meaning"].isna()].to_numpy().tolist() == []


def test_analysis_frozen_by_an_earlier_release_gives_a_manuscript(tmp_path):
    study = restore(Path(__file__).parents[1] / "fixtures/study-format-1-frozen.zip", tmp_path / "study")
    export_study(study, tmp_path / "out", frozen="First", manuscript=True)
    text = read_document_text(tmp_path / "out")
    assert "Thickness was measured on 3 micrographs" in text
    assert "jackknife" not in text
    assert (tmp_path / "out/manuscript/figure_2_method.png").is_file()


def test_edited_document_is_never_replaced_and_unedited_files_leave_with_their_export(tmp_path):
    def write_export(contents):
        with replace_export(tmp_path, {"data_dictionary.csv": b"table\n"} | contents) as publish:
            publish()

    manuscript = move_to_manuscript_directory({"manuscript.docx": b"text", "figure.svg": b"figure"})
    write_export(manuscript)
    write_export({})
    assert not (tmp_path / "manuscript").exists()
    write_export(manuscript)
    (tmp_path / "manuscript/manuscript.docx").write_text("edited")
    with raises_code("output_exists"):
        write_export(manuscript)
    write_export({})
    assert {path.name: path.read_text() for path in (tmp_path / "manuscript").iterdir()} == {
        "manuscript.docx": "edited"
    }
