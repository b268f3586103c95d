"""A head and a loss put together from named pieces, for tests that try many combinations."""

import torch
from torch import nn
from torch.nn import functional as F

from gatelab import GateModule

#: These treat each row alone, so repeated samples may be merged.
ROW_LAYERS = {
    "tanh": torch.tanh,
    "softmax": lambda h: h.softmax(1),
    "layer_norm": lambda h: F.layer_norm(h, h.shape[1:]),
    "flattened": lambda h: h.flatten().sin().view(len(h), -1),
    "transposed": lambda h: (h.T * torch.arange(1.0, 5)[:, None]).T.tanh(),
    "joined": lambda h: torch.cat([h[:, :2].relu(), h[:, 2:] * h[:, :2]], 1),
    "gated": lambda h: torch.where(h > 0, h, 0.1 * h.square()),
    "in_place": lambda h: (2 * h).sub_(0.5).tanh_(),
}
BATCH_LAYERS = {
    "centred": lambda h: h - h.mean(0),
    "batch_softmax": lambda h: h.softmax(0),
    "running_sum": lambda h: h.cumsum(0).tanh(),
    "attention": lambda h: (h @ h.T).softmax(1) @ h,
    "rolled": lambda h: h + 0.3 * h.roll(1, 0),
    "first_row": lambda h: h + 0.3 * h[0],
    "positions": lambda h: h + torch.arange(len(h))[:, None] / 10,
    "listed_positions": lambda h: h + torch.tensor([[k % 2] for k in range(len(h))]),
    "by_length": lambda h: h.tanh() if len(h) > 8 else h.sin(),
    "scrambled": lambda h: h.T.reshape(len(h), -1).tanh(),
    "regrouped": lambda h: h.reshape(4, -1).T.tanh(),
}

#: Terms of the loss, from the raw values, the batch and the head.
WEIGHTED_TERMS = {
    "none": lambda z, x, y, w, head: 0 * (w * z).sum(),
    "decay": lambda z, x, y, w, head: sum(p.square().sum() for p in head.parameters()) / 10,
    "weighted_cap": lambda z, x, y, w, head: (w * (z.abs() - 0.3).relu()).sum() / w.sum(),
    "weighted_mean": lambda z, x, y, w, head: (w.T @ z / w.sum()).square().sum(),
    "balanced": lambda z, x, y, w, head: (w * y * z.square()).sum() / (1 + (w * y).sum()),
    "spread": lambda z, x, y, w, head: (w * (z - (w * z).sum() / w.sum()).square()).sum() / w.sum(),
}
SAMPLE_TERMS = {
    "cap": lambda z, x, y, w, head: (z.abs() - 0.3).relu().sum() / 10,
    "mean": lambda z, x, y, w, head: z.square().mean(),
    "over_length": lambda z, x, y, w, head: (w * z.square()).sum() / len(x),
    "ones": lambda z, x, y, w, head: (w * z.square()).sum() / torch.ones_like(w).sum(),
    "squared_weight": lambda z, x, y, w, head: (w * w * z.square()).sum() / w.sum(),
    "shifted_weight": lambda z, x, y, w, head: ((w + 1) * z.square()).sum() / w.sum(),
    "clamped_weight": lambda z, x, y, w, head: (w.clamp(max=1) * z.square()).sum() / w.sum(),
    "rounded_weight": lambda z, x, y, w, head: ((w * 0.6).long() * z).sum() / w.sum(),
    "worst": lambda z, x, y, w, head: (w * (z - y).square()).max(),
    "variance": lambda z, x, y, w, head: z.var(),
    "pairs": lambda z, x, y, w, head: (z - z.T).square().mean(),
    "neighbours": lambda z, x, y, w, head: (w[1:] * z.diff(dim=0).square()).sum() / w.sum(),
    "first_rows": lambda z, x, y, w, head: (w * z)[:4].sum() / 10,
    "written_through_a_view": lambda z, x, y, w, head: written_through_a_view(z, w),
}


def written_through_a_view(z, w):
    cells = w.clone()
    cells.view(-1).add_(1)
    return (cells * z.square()).sum() / w.sum()


#: When the term counts, from the number of updates so far and the head's gain, which starts at 0.
SWITCHES = {
    "always": lambda updates, gain: 1,
    "late": lambda updates, gain: updates > 4,
    "ramp": lambda updates, gain: (updates - 3).relu() / 4,
    "grown": lambda updates, gain: (gain.detach().abs() * 20).clamp(max=1),
    "counted": lambda updates, gain: ((updates > 3).item() + (updates > 5).item()) / 2,
}


class Head(nn.Module):
    def __init__(self, inputs, outputs, layer="tanh", is_late=False):
        super().__init__()
        self.layer, self.is_late = layer, is_late
        self.first, self.last = nn.Linear(inputs, 4), nn.Linear(4, outputs)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        h = self.first(x)
        changed = (ROW_LAYERS | BATCH_LAYERS)[self.layer](h)
        return self.last(h + self.gain * changed if self.is_late else changed + self.gain)


class Module(GateModule):
    def __init__(self, *parts, term="none", switch="always", logs_mean=False):
        super().__init__(*parts)
        self.term, self.switch, self.logs_mean = term, switch, logs_mean
        self.register_buffer("updates", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.updates += 1
        z = self.head(batch.x)
        if self.logs_mean:
            self.log("mean", z.mean())
        term = (WEIGHTED_TERMS | SAMPLE_TERMS)[self.term](z, *batch, self.head)
        share = SWITCHES[self.switch](self.updates, self.head.gain)
        return self.objective.loss(z, batch.y, batch.w) + share * term


class Logarithmic(nn.Linear):
    """Infinite where all inputs are 0."""

    def forward(self, x):
        return super().forward(x) * x.sum(1, keepdim=True).log()
