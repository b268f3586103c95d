"""The report: one HTML file that holds its own images, data and scripts.

document.py puts it together, from opening.py, sections.py, listing.py and portraits.py. In the browser,
page.js starts tables.js, portraits.js and playground.js. The playground keeps its state in choices.js, trains
in machine.js, and draws with views.js.
"""
