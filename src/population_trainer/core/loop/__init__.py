"""Lightning's loop as seen from outside: its length, its schedulers, its devices and its Trainers."""
