"""From tables to one HTML page, with CSV, LaTeX and PDF copies of its parts."""
