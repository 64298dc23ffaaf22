"""How results are shown, whatever they are about.

document.py has the blocks that a report is made of, and writes them as terminal text, Markdown or HTML. notebook.py
gives a result its `to_pandas` and its look in a notebook, from its rows and its blocks. markers.py has the
few words of owed's output that owed itself reads back.
"""
