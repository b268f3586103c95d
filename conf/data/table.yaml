# A CSV, TSV, text or PLA file. Columns are given by name, or by position from 1.
_target_: gatelab.tasks.files.TableFile
path: ???
inputs: null # null is every column that is not an output
outputs: null # null is every column that is not an input, or the last one if both are null
