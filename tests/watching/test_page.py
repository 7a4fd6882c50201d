"""The report, in a real browser."""

import html
import json
import re
import signal
import sys

import pytest
from support import open_in_browser, system_program

MARKUP = "</pre></code></title><img src=x onerror=alert(1)><script>document.title='run'</script>"
JOB = f"""
import threading, time, leanfeed as lf

threading.current_thread().name = "<b>main\\x1b[2J</b>"
for step in range(100):
    lf.watch.step("<i>phase</i>", epoch=step // 4)
    time.sleep(0.1 if step < 11 else 300)  # {MARKUP}
"""
# The report runs no script, so a page around it takes the measurements.
FRAME = """<iframe src="r.html" width="1000" height="900" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    foreign: all('script, img, link, iframe, pre i, summary b, [src], [href]').length,
    tops: ['h1', 'section', 'svg', 'pre'].map((s) => all(s)[0].getBoundingClientRect().top),
    curve: all('polyline')[0].getBoundingClientRect().width,
    epochs: all('line.epoch').length,
    limit: all('line.limit').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.mark.slow
def test_the_page_shows_verdict_chart_and_stacks_and_users_text_stays_text(start, tmp_path):
    system_program("chromium")
    (tmp_path / "job.py").write_text(JOB)
    run = start(["--", sys.executable, tmp_path / "job.py", MARKUP], stall=2)
    run.wait_for("stall")
    run.process.terminate()
    run.finish(-signal.SIGTERM)
    assert "\x1b" not in run.errors

    frame = run.report.with_name("frame.html")
    frame.write_text(FRAME)
    body = re.search("<body>(.*)</body>", open_in_browser(frame, tmp_path / "profile").stdout, re.S)
    page = json.loads(html.unescape(body[1]))
    assert page["title"].startswith("Found: stall")
    assert page["tops"] == sorted(page["tops"])
    assert page["curve"] > 600
    assert (page["foreign"], page["overflow"], page["limit"]) == (0, 0, 1)
    assert page["epochs"] >= 2
    assert f"# {MARKUP}" in page["text"]
    assert "<i>phase</i>" in page["text"]
    assert "<b>main\\x1b[2J</b>" in page["text"]
