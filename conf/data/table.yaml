# A CSV, TSV, text, Markdown, ARFF or PLA file, or a workbook. Columns are given by name, or by position from 1.
_target_: gatelab.tasks.files.TableFile
path: ???
sheet: null # of a workbook that has several
inputs: null # null is every column that is not an output
outputs: null # null is every column that is not an input, or the last one if both are null
ignore: null # columns to leave out, such as identifiers
categories: null # columns whose numbers stand for categories
reals: null # columns whose whole numbers are amounts, and neither classes nor identifiers
header: null # true or false, if the first line could be either names or a row
missing: fill # or drop the rows that lack a value, or refuse the file
standardise: true # scale real columns by each network's training rows
weight_penalty: 0.025 # keeps a network from learning a dataset's noise; 0 turns it off
val_size: auto # a quarter of a dataset of 20 rows or more, and nothing of a truth table
