import base64
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest

from notesift.cli.printing import print_table
from notesift.reports.cells import format_p_value, format_percent, format_table, format_value
from notesift.reports.figures import NARROW_WIDTH, create_panels
from notesift.reports.page import Page
from notesift.reports.score_plots import plot_unit_curves
from notesift.reports.wording import describe_settings, format_label

MARKUP = "<script>alert(1)</script> $\\oops$ [bold]"


def test_users_text_stays_text_and_nothing_is_loaded():
    settings = dict(matplotlib.rcParams.find_all("axes"))
    page = (
        Page(MARKUP, MARKUP)
        .add_heading(MARKUP)
        .add_text(MARKUP)
        .add_callout(MARKUP)
        .add_bullets([MARKUP])
        .add_facts({MARKUP: MARKUP})
    )
    page.add_table([{MARKUP: MARKUP}], MARKUP).add_figure(
        plot_unit_curves({MARKUP: ([0, 1], [0, 1])}, "x", "y"), MARKUP
    )
    html = page.render_html()
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    assert "://" not in html
    assert dict(matplotlib.rcParams.find_all("axes")) == settings


def test_cells():
    table = pd.DataFrame({"label": ["486", "593.70", "x"], "n": [12000, 3, 1], "share": [0.12345, np.nan, 1]})
    shown = format_table(table, {"share": ".1%"}, limit=2)
    assert shown.rows == [["486", "12,000", "12.3%"], ["593.70", "3", "-"]]
    assert (shown.numeric, shown.hidden) == ([False, True, True], 1)
    assert format_percent(0.5, 0.25, 1) == "50.0 (25.0-100.0)"


@pytest.mark.parametrize(
    ("value", "expected"), [(0.0, "<0.001"), (8.44e-168, "<0.001"), (0.0703, "0.070"), (0.423, "0.42"), (np.nan, "-")]
)
def test_p_values_have_no_exponent_and_are_never_zero(value, expected):
    table = format_table([{"ks_p": value, "q": value}])
    assert table.rows == [[expected, expected]]
    assert table.headers == ["KS p-value", "FDR-adjusted p-value"]


def test_numbers_headings_and_titles():
    assert [format_value(value) for value in (8.444e-5, 1e-20, -123.456)] == ["0.0000844", "<0.000001", "-123.5"]
    assert (format_p_value(0.0703, "p"), format_p_value(0, "p")) == ("p = 0.070", "p < 0.001")
    table = format_table([{"odds_ratio": 1, "HADM_ID": 1, "my_model": 1}], headings={"my_model": "my_model"})
    assert table.headers == ["odds ratio", "HADM_ID", "my_model"]
    titles = {"CAR": "Care preferences", "mass": "Mass"}
    assert [format_label(label, titles) for label in ("CAR", "mass", "x")] == ["CAR: Care preferences", "mass", "x"]


def test_method_text_omits_no_setting():
    settings = {"window": 30, "days": None, "where": ["KIND=a", "KIND=b", "WARD!="], "seed": 0, "terms": ("x", "y")}
    assert describe_settings(settings, {"window": "Within {} days.", "days": "For {} days."}) == [
        "Only rows where KIND is a or b and WARD is not empty were used.",
        "Within 30 days.",
        "Other settings: seed: 0; terms: x, y.",
    ]


def test_narrow_screens_get_stacked_panels():
    figure, panels = create_panels(3)
    html = Page("title").add_figure(figure, "caption").render_html()
    svg = base64.b64decode(re.search(r'srcset="data:image/svg\+xml;base64,([^"]+)', html)[1]).decode()
    assert float(re.search(r'width="([\d.]+)pt"', svg)[1]) == pytest.approx(72 * NARROW_WIDTH)
    assert [axes.get_subplotspec().rowspan.start for axes in panels] == [0, 1, 2]


def test_printing_keeps_markup_and_drops_escapes(capsys):
    print_table([{"name": MARKUP + "\x1b[2J", "n": 1234}], "Title")
    out = capsys.readouterr().out
    assert MARKUP in out
    assert "1,234" in out
    assert "\x1b" not in out
