"""The report as one HTML file, which needs no network and no server.

`page.py` fills in `templates/`, with `page.css` and `scripts/` inlined. `charts.py` lays out the scores and
`lengths.py` the reply lengths, both on the axes of `axes.py`, and `attempts.py` words the attempts. `browser.py` packs
trials into JSON for the scripts, of which `scripts/browser.js` says how they work together.
"""
