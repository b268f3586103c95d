"""A callback that sends its own process a signal in the middle of training."""

import signal

from lightning import Callback


class Signaller(Callback):
    def __init__(self, name):
        self.number = getattr(signal, name)

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 5:
            signal.raise_signal(self.number)
