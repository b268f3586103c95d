"""What Lightning's loggers get about a whole population, while it trains.

publisher.py takes curves.py's view of each setting from the engines, and chart.py logs what is new in it.
board.py is the logger for TensorBoard.
"""
