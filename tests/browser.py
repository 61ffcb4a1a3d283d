"""Open a page in headless Chromium, and report what it rendered."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_PROBE = """<script>
addEventListener("load", () => {
  const unfolded = document.body.innerText
  for (const fold of document.querySelectorAll("details")) fold.open = true
  document.body.dataset.seen = JSON.stringify({
    unfolded,
    text: document.body.innerText,
    tags: [...new Set([...document.body.querySelectorAll("*")].map(element => element.localName))],
    imageWidths: [...document.images].map(image => image.naturalWidth),
    links: [...document.links].map(link => link.getAttribute("href")),
    requests: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    background: getComputedStyle(document.body).backgroundColor,
  })
})
</script>"""
_FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
# The narrowest window that headless Chromium opens, with the dark colour scheme.
DARK_PHONE = ["--window-size=500,900", "--blink-settings=preferredColorScheme=0"]


def render(page, scratch, options=()):
    """`text` is with every fold open, and `unfolded` is what shows at first."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    copy = scratch / "page.html"
    copy.write_text(page.read_text().replace("</head>", f"{_PROBE}</head>"))
    flags = [*_FLAGS.split(), "--disable-component-update", "--disable-sync", *options]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *flags, f"--user-data-dir={scratch}/profile", "--dump-dom", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r'<body data-seen="([^"]*)"', dom)[1]))
