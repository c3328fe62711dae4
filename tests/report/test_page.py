import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from fairmap import SequentialMap, audit

SCRIPT, MATHS, CONTROL = "<script>document.write('ran')</script>", r"$\frac{1$ and $x$", "\x1b[31m[bold]男"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], {}, []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [
            value for name, value in attributes if name.endswith(("href", "src")) and value[0] != "#"
        ]

    def handle_data(self, text):
        self.texts.setdefault(self.tags[-1] if self.tags else "", []).append(text)


@pytest.fixture(scope="module")
def audited(loans):
    table = loans[["sex", "job", "income", "approved"]][:1200].rename(
        columns={"job": SCRIPT, "income": MATHS}
    )
    table = table.replace({"care": "<b>$x$</b>", "female": CONTROL})
    fitted = SequentialMap(
        sensitive="sex", privileged="male", label="approved", favourable="yes", random_state=987654321
    )
    mapped = fitted.fit_transform(table)
    return [
        audit(table, mapped, fitted_map=fitted, examples=examples, trade_off=True)
        for examples in (False, True)
    ]


def test_users_text_stays_text(audited):
    page = Page(audited[1].to_html())
    assert not {"script"} & set(page.tags)
    assert not page.links
    assert {SCRIPT, MATHS} <= set(page.texts["figcaption"])
    assert {MATHS, "<b>$x$</b>"} <= set(page.texts["text"])
    assert "\x1b" not in audited[1].to_html() + audited[1].to_text()
    assert "[bold]男" in audited[1].to_text()


def test_rows_are_shown_only_when_asked_for_and_the_seed_never(audited):
    assert ["mark" in Page(report.to_html()).tags for report in audited] == [False, True]
    assert "987654321" not in audited[1].to_html() + audited[1].to_json()
    assert audited[0]._repr_html_().startswith("<iframe sandbox srcdoc=")


def test_example_rows_have_a_cell_under_every_header_so_that_they_wrap_in_step_on_paper(audited):
    table = audited[1].to_html().split('<table class="rows">')[1].split("</table>")[0]
    header, *rows = (Page(row).tags for row in table.split("<tr>")[1:])
    assert {row.count("td") for row in rows} == {header.count("th")}


def test_the_page_opens_in_a_browser(audited, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    audited[1].to_html(tmp_path / "report.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)
    assert page.tags.count("svg") == 8
    assert "script" not in page.tags
    assert audited[1].to_dict()["title"] in page.texts["h1"]
