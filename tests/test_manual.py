"""The manual's commands work, with distrec installed from a wheel outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from distrec.cli.reference import reference
from tests.support import ROOT


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )


def installed(source, folder):
    """An environment in which `distrec` is built from `source`, on this one's libraries."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", source], check=True, cwd=folder)
    path = os.pathsep.join(
        [str(folder / "site/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    environment = os.environ | {"PYTHONPATH": str(folder / "site"), "PATH": path}
    where = [sys.executable, "-c", "import distrec; print(distrec.__file__)"]
    assert subprocess.check_output(where, cwd=folder, env=environment, text=True).startswith(
        str(folder)
    )
    return environment


def test_the_settings_reference_is_current():
    assert (ROOT / "docs/settings.md").read_text() == reference(), "run: make docs"


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_walk_through_quotes_the_example():
    example = (ROOT / "examples/own_model.py").read_text().splitlines()
    quoted = "".join(blocks("docs/adding-a-model.md", "python")).splitlines()
    assert quoted
    assert [line for line in quoted if line not in example] == []


@pytest.mark.ray
def test_the_readme_and_the_tutorial_from_a_wheel(tmp_path, ratings, items):
    """Synthetic ratings stand in for MovieLens, under its file and column names."""
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*build, ROOT, "-w", tmp_path], check=True)
    environment = installed(next(tmp_path.glob("*.whl")), tmp_path)
    (data := tmp_path / "ml-latest-small").mkdir()
    names = {"user": "userId", "item": "movieId", "text": "genres"}
    ratings.rename(columns=names).to_csv(data / "ratings.csv", index=False)
    items.rename(columns=names).to_csv(data / "movies.csv", index=False)
    shutil.copy(data / "ratings.csv", tmp_path)
    for page in ("README.md", "docs/tutorial.md"):
        scripts = [
            ["bash", "-ec", each] for each in blocks(page, "sh") if not each.startswith("make")
        ]
        scripts += [[sys.executable, "-c", each] for each in blocks(page, "python")]
        assert len(scripts) > 1
        for script in scripts:
            result = subprocess.run(
                script, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert result.returncode == 0, script[-1] + result.stderr


@pytest.mark.slow
def test_the_demo_from_a_git_url(tmp_path):
    """What `make demo` runs, once it has installed distrec."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    environment, demo = (
        installed(f"git+{ROOT.as_uri()}", tmp_path),
        [sys.executable, ROOT / "examples/demo.py"],
    )
    shown = subprocess.check_output(demo, cwd=tmp_path, env=environment, text=True)
    model, baseline = map(float, re.search(r"^RMSE +(\S+) +(\S+)", shown, re.MULTILINE).groups())
    assert model < 0.9 * baseline
    assert len(re.findall(r"Synthetic \w+ film", shown)) == 10
