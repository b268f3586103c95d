"""Layers and ways of indexing on the compiled engine, against a plain PyTorch loop."""

import pytest
import torch
from lightning import LightningModule
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from population_trainer import PopulationTrainer
from population_trainer.capture import graphs, row_proof
from population_trainer.capture.rewrites import Rewritten
from population_trainer.core.errors import InputError

QUIET = {"enable_progress_bar": False, "accelerator": "cpu"}
ROWS, LENGTH, WIDTH, WORDS = 4, 3, 4, 5


def sequences(batches, dtype=torch.float64):
    """Each row is a sequence of vectors, a word for each of them, and a class."""
    generator, rows = torch.Generator().manual_seed(batches), batches * ROWS
    x = torch.randn(rows, LENGTH, WIDTH, generator=generator, dtype=dtype)
    words = torch.randint(WORDS, (rows, LENGTH), generator=generator)
    return DataLoader(TensorDataset(x, words, torch.randint(3, (rows,), generator=generator)), ROWS)


class Around(LightningModule):
    """Puts a trained layer before `use`, so that the gradient of its input matters too."""

    def __init__(self, make_layer, use):
        super().__init__()
        self.first, self.layer, self.use = nn.Linear(WIDTH, WIDTH), make_layer(), use
        features = use(self.layer, torch.zeros(1, LENGTH, WIDTH), torch.ones(1, LENGTH).long()).numel()
        self.last = nn.Linear(features, 3)

    def loss(self, x, words, y):
        return F.cross_entropy(self.last(self.use(self.layer, self.first(x), words).flatten(1)), y)

    def training_step(self, batch, batch_idx):
        return self.loss(*batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(*batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def overwritten(_, h, words):
    h[:, 0] = 1
    h[:, 1, [0, 2]] = 0.5
    h[:, 2, [3, 1]] = h[:, 1, 1:2] * 2
    return h


def indexed(_, h, words):
    own = h[torch.arange(len(h)), words[:, 0] % LENGTH]
    return torch.cat([h[:, [0, 2, 0, -1]], h[:, :2, [1, 1, 3, 0]], own[:, None]], 1)


def attended(_, h, words):
    heads = h.unflatten(2, (2, 2)).transpose(1, 2)
    visible = (words > 2)[:, None, None]  # some rows see nothing
    causal = F.scaled_dot_product_attention(heads, heads.sin(), heads, is_causal=True)
    return causal + F.scaled_dot_product_attention(heads, heads, heads.cos(), visible, scale=0.3)


def padding_of(words):
    return (words == 0) & (torch.arange(LENGTH) > 0)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 6, dropout=0, batch_first=True), 1)


LAYERS = {
    "one hot": (nn.Identity, lambda _, h, words: h * F.one_hot(words, num_classes=WORDS)[..., 1:]),
    "assignment": (nn.Identity, overwritten),
    "lists": (nn.Identity, indexed),
    "embedding": (
        lambda: nn.Embedding(WORDS, WIDTH, padding_idx=1),
        lambda layer, h, words: h * layer(words),
    ),
    "attention": (nn.Identity, attended),
    "multihead": (
        lambda: nn.MultiheadAttention(WIDTH, 2, batch_first=True),
        lambda layer, h, words: layer(h, h, h, key_padding_mask=padding_of(words))[0],
    ),
    "transformer": (encoder, lambda layer, h, words: layer(h, torch.ones(LENGTH, LENGTH).bool().triu(1))),
    "rnn": (
        lambda: nn.RNN(WIDTH, 2, batch_first=True, bidirectional=True),
        lambda layer, h, words: layer(h)[0],
    ),
    "gru": (lambda: nn.GRU(WIDTH, 2), lambda layer, h, words: layer(h.transpose(0, 1))[1][0]),
    "lstm": (
        lambda: nn.LSTM(WIDTH, 2, batch_first=True),
        lambda layer, h, words: layer(h)[0][:, -1],
    ),
    "conv1d": (
        lambda: nn.Sequential(nn.Conv1d(WIDTH, 2, 2, padding=1), nn.MaxPool1d(2), nn.AvgPool1d(2)),
        lambda layer, h, words: layer(h.transpose(1, 2)),
    ),
    "transposed convolution": (
        lambda: nn.ConvTranspose1d(LENGTH, 2, 3, stride=2, padding=1, output_padding=1),
        lambda layer, h, words: layer(h),
    ),
    "conv2d": (
        lambda: nn.Sequential(nn.Conv2d(2, 4, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        lambda layer, h, words: layer(h.unflatten(2, (2, 2)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
    ),
}


def fit(layer, train, dtype=torch.float64, **options):
    precision = "64-true" if dtype == torch.float64 else "32-true"
    options = {"engine": "compiled", "max_epochs": 1, "precision": precision} | options
    return PopulationTrainer(**QUIET, **options).fit(lambda: Around(*layer), train, sequences(1, dtype))


def outcome(population, replica):
    return population.module(replica).state_dict(), population.scores["val_loss"][replica].double()


def trained_plainly(layer, seed, train, dtype):
    torch.manual_seed(seed)
    module = Around(*layer).to(dtype)
    optimizer = module.configure_optimizers()
    for batch in train:
        optimizer.zero_grad()
        module.loss(*batch).backward()
        optimizer.step()
    with torch.inference_mode():  # as in Lightning's validation, where attention takes its fast paths
        return module.state_dict(), module.eval().loss(*next(iter(sequences(1, dtype))))


@pytest.mark.parametrize("name", LAYERS)
def test_a_replica_is_the_plain_loops_network_and_has_the_bits_of_the_single_run(name):
    population = fit(LAYERS[name], sequences(4), replicas=3, seed=5)
    expected = trained_plainly(LAYERS[name], 7, sequences(4), torch.float64)
    torch.testing.assert_close(outcome(population, 2), expected, rtol=1e-11, atol=1e-12)
    alone = fit(LAYERS[name], sequences(4), seed=7, limit_val_batches=0)
    torch.testing.assert_close(population.module(2).state_dict(), alone.module().state_dict(), rtol=0, atol=0)


def test_an_lstm_compiles_in_single_precision_where_pytorch_would_use_onednn():
    layer, train = (
        (lambda: nn.LSTM(WIDTH, 2), lambda lstm, h, words: lstm(h[:, :1])[0]),
        sequences(2, torch.float32),
    )
    expected = trained_plainly(layer, 0, train, torch.float32)
    torch.testing.assert_close(
        outcome(fit(layer, train, torch.float32), 0), expected, check_dtype=False, rtol=1e-5, atol=1e-6
    )
    assert torch.backends.mkldnn.enabled


def test_an_encoder_that_would_drop_its_padding_in_validation_is_refused():
    layer = encoder, lambda layer, h, words: layer(h, src_key_padding_mask=padding_of(words))
    with pytest.raises(InputError, match="enable_nested_tensor=False"):
        fit(layer, sequences(1))


@pytest.mark.parametrize(("name", "column"), [("embedding", 1), ("one hot", 1), ("one hot", 2)])
def test_a_bad_word_or_label_is_noticed_in_a_batch_that_lightning_never_sees(name, column):
    train = sequences(40)
    train.dataset.tensors[column][6 * ROWS] = WORDS
    with pytest.raises(InputError, match="out of range"):
        fit(LAYERS[name], train, replicas=2)


ROW_WISE = {
    "one hot": lambda x: F.one_hot((x[:, 0] > 0).long(), 2),
    "attention within a row": lambda x: F.scaled_dot_product_attention(*[x[..., None]] * 3)[..., 0],
}
ACROSS_ROWS = {
    "scatter along the rows": lambda x: torch.zeros_like(x).scatter(0, (x > 0).long(), 1),
    "scatter to the first row": lambda x: x.scatter(1, torch.zeros(1, 1, dtype=torch.int64), 1),
    "listed rows": lambda x: x.index_put((torch.tensor([0]),), torch.ones(())),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    "convolution": lambda x: F.conv1d(x.T, torch.ones(2, 2, 3), padding=1).T,
    "pooling": lambda x: F.max_pool1d(x.T, 3, 1, 1).T,
}


@pytest.mark.parametrize("name", ROW_WISE | ACROSS_ROWS)
def test_rows_are_not_merged_through_a_layer_that_mixes_them(name):
    def recorded(rows):
        x, w = torch.ones(rows, 2), torch.ones(rows, 1)
        with Rewritten():
            return graphs.record(
                lambda: {"loss": (w * (ROW_WISE | ACROSS_ROWS)[name](x)).sum()}, {"x": x, "w": w}
            )

    assert row_proof.merging_is_exact(recorded(7), recorded(3), "w", 7, 3) is (name in ROW_WISE)


def test_dropout_inside_attention_and_recurrent_layers_is_eagers():
    def layers():
        attention = nn.TransformerEncoderLayer(WIDTH, 2, 4, dropout=0.2, batch_first=True)
        return nn.Sequential(attention, nn.GRU(WIDTH, 2, num_layers=2, dropout=0.3, batch_first=True))

    layer = layers, lambda both, h, words: both(h)[0]
    compiled, eager = (fit(layer, sequences(2), engine=engine) for engine in ("compiled", "eager"))
    torch.testing.assert_close(compiled.weights, eager.weights)
