"""From tables to one HTML page, with CSV, LaTeX and PDF copies of its parts."""

from pathlib import Path

TEMPLATE = Path(__file__).with_name("page.html")
