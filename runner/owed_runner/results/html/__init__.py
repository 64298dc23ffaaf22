"""The report as one HTML file, which needs no network and no server.

`page.py` fills in the template `page.html`, with `page.css` and `page.js` inlined, and `charts.py` lays out its charts.
`browser.py` packs trials into the JSON that `page.js` lets the reader browse.
"""
