"""What Lightning's loggers get about a whole population, while it trains.

publisher.py takes curves.py's view of each setting from the engines, and chart.py logs what is new in it.
loggers.py builds a logger for a run or a setting, and board.py is the one for TensorBoard.
"""
