"""Records what training does to a network, as a `Trace`. recorder.py is the way in."""
