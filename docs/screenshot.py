"""Regenerate report.png from the README's first command. Requires Chromium."""

import sys
import tempfile
from pathlib import Path

from rulemill.pipeline.learning import learn

ROOT = Path(__file__).resolve().parents[1]
WIDTH = 900
PICTURE_BOTTOM_SCRIPT = "document.querySelector('#picture').getBoundingClientRect().bottom"

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tests/support"))
    from browser import Browser

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        learn(ROOT / "recipes/data/penguins.csv", "class", Path(folder))
        browser = Browser(Path(folder, "profile"))
        try:
            browser.open(Path(folder, "report.html"), WIDTH)
            image = browser.capture_screenshot(
                round(browser.evaluate_script(PICTURE_BOTTOM_SCRIPT)) + 24
            )
        finally:
            browser.close()
    (ROOT / "docs/report.png").write_bytes(image)
