# A CSV, TSV, text, Markdown or PLA file. Columns are given by name, or by position from 1.
_target_: gatelab.tasks.files.TableFile
path: ???
inputs: null # null is every column that is not an output
outputs: null # null is every column that is not an input, or the last one if both are null
ignore: null # columns to leave out, such as identifiers
categories: null # columns whose numbers stand for categories
reals: null # outputs whose whole numbers are amounts, and not classes
header: null # true or false, if the first line could be either names or a row
standardise: true # scale real columns by each network's training rows
val_size: auto # a quarter of a dataset of 40 rows or more, and nothing of a truth table
