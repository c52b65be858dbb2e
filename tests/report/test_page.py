import html
import os
import re
import shutil
import subprocess

import pytest

import bayesrec as br

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
SCRIPT = "<script>document.body.remove()</script> $x$ 霸王别姬"


def cells(page):
    return [html.unescape(re.sub("<[^>]*>", "", cell)) for cell in re.findall("<td>(.*?)</td>", page)]


def test_the_page_holds_the_figures_and_needs_nothing_else(fit, split, tmp_path):
    br.write_report(fit, tmp_path / "report.html", split[1], users=[3], n=4, ci_prob=0.5)
    page = (tmp_path / "report.html").read_text("utf-8")
    found = cells(page)
    rmse = br.evaluate(fit, split[1]).loc["rmse", ["value", "se", "mean_baseline"]]
    assert found[1:4] == [f"{value:.3f}" for value in rmse]
    for row in fit.recommend(3, 4, ci_prob=0.5).itertuples():
        at = found.index(f"{row.expected:.2f} {row.lower:.2f} to {row.upper:.2f}")
        assert (found[at - 2], found[at + 1]) == (str(row.item), f"{row.p_top:.0%}")
    assert "50% equal-tailed interval" in page and "has not converged" in page and fit.data_checksum() in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"] * 4


def test_a_failure_leaves_the_old_page(fit, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(br.InputError, match="'best'"):
        br.write_report(fit, path, by="best")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["report.html"])
    with pytest.raises(br.InputError, match="Can't write"):
        br.write_report(fit, tmp_path / "missing" / "report.html")


def test_unknown_users_and_users_with_nothing_left(tmp_path):
    ratings = br.datasets.simulate(5, 4, 20, levels=None)
    with pytest.warns(br.ConvergenceWarning):
        fit = br.MatrixFactorization().fit(ratings, tune=2, draws=2, thin=1, progressbar=False)
    br.write_report(fit, tmp_path / "report.html", users=[0, "new"])
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert "has rated every item" in page and "the prior's list" in page and "No test ratings" in page


def test_ids_and_titles_stay_text_in_a_browser(awkward_fit, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    path, user = tmp_path / "report.html", "<i>$\\Dave$</i>"
    br.write_report(
        awkward_fit, path, titles={"Cute puppies of love": SCRIPT}, users=user, title="</title><b>"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *QUIET.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        [*command, path.as_uri()], capture_output=True, check=True, timeout=120
    ).stdout.decode()
    assert {SCRIPT, '"><img src=x>$_^$\\x1b[2J'} <= set(cells(dom))
    assert f"<h3>User {html.escape(user)}</h3>" in dom
    assert not re.search("<(script|img|i|b)[ >]|\x1b", dom)
