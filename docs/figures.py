"""Runs the tutorial's commands, and makes its pictures from what they leave.

python docs/figures.py needs Chromium, and Playwright from the test extra.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

DOCS = Path(__file__).parent
_WIDTH = 1000


def run_tutorial(folder: Path) -> None:
    text = (DOCS / "tutorial.md").read_text("utf-8")
    (sweep,) = re.findall(r"```toml\n(.*?)```", text, re.S)
    (folder / "search.toml").write_text(sweep, "utf-8")
    for line in re.findall(r"^jaxrl (?:train|sweep|report) .*", text, re.M):
        subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=folder, check=True)


def photograph(page: Page, name: str, heading: str, next_heading: str) -> None:
    top, bottom = (
        page.get_by_role("heading", name=each).evaluate("h => h.getBoundingClientRect().top") - 12
        for each in (heading, next_heading)
    )
    picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    part = picture.crop((0, top, _WIDTH, bottom)).convert("RGB")
    part.quantize(256, Image.Quantize.MAXCOVERAGE).save(DOCS / "images" / name, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        run_tutorial(folder := Path(name))
        shutil.copy(folder / "runs/twenty/curve.png", DOCS / "images")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": _WIDTH, "height": 800})
        page.goto((folder / "report.html").as_uri())
        photograph(page, "report.png", "dqn on cartpole", "Interquartile mean")
        photograph(page, "report-effects.png", "Each setting's effect", "All configurations")


if __name__ == "__main__":
    main()
