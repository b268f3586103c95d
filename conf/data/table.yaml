# A CSV, TSV, text or PLA file; outputs: null is the last column, or every output of a PLA.
_target_: gatelab.tasks.files.TableFile
path: ???
outputs: null
