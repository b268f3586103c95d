"""Compiles a run's own training step for the report's page, which trains its seeds again in the browser.

panel.py makes a `Shape` of each entry of the menus. sliders.py finds its floats, and variants.py compiles a
variant for each way that they make the code branch, from what recording.py and pictures.py record.
packing.py puts each into the form that the page reads.
"""
