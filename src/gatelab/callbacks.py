"""Lightning callbacks that only log. They work in any Trainer."""

import torch
from lightning import Callback, LightningModule, Trainer
from torch.nn.utils import get_total_norm


class LayerNorms(Callback):
    """Logs the norm of each layer's parameters and of their gradient, before any clipping."""

    only_watches = True  # so it need not see every network, and the fast engines can run

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if trainer.loggers and (step := trainer.global_step + 1) % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            norms = {name: norm.item() for name, norm in self.measure(pl_module).items()}
            for logger in trainer.loggers:  # `pl_module.log` would make a metric object for each
                logger.log_metrics(norms, step)

    def measure(self, module: LightningModule) -> dict[str, torch.Tensor]:
        """A sweep traces this, and logs it for the first network of each setting."""
        norms = {}
        for name, layer in module.named_modules():
            if parameters := list(layer.parameters(recurse=False)):
                gradients = [p.grad for p in parameters if p.grad is not None]
                label = name.removeprefix("head.") or "module"
                norms[f"weight_norm/{label}"] = get_total_norm(parameters, foreach=False)
                norms[f"grad_norm/{label}"] = get_total_norm(gradients, foreach=False)
        return norms
