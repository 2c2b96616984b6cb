"""What a competent user would write with the same libraries, and no more."""

import logging
import tempfile
import time
import warnings

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from cachedsum.data.label_kinds import Binary
from cachedsum.data.splits import HELD_OUT, TRAIN, TUNING
from cachedsum.model.inputs import gather_tails


@torch.inference_mode()
def encode(model, sequences, batch_tokens):
    """The library's forward on padded batches of similar length; singly where `batch_tokens` is 0."""
    vectors = np.empty((len(sequences), model.config.hidden_size), np.float32)
    order = sorted(range(len(sequences)), key=lambda number: -len(sequences[number]))
    while order:
        size = max(batch_tokens // len(sequences[order[0]]), 1)
        batch, order = order[:size], order[size:]
        rows = [torch.tensor(sequences[number]) for number in batch]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(model.device)
        real = tokens >= 0
        states = model(input_ids=tokens.clamp(min=0), attention_mask=real.long()).last_hidden_state.float()
        vectors[batch] = ((states * real[..., None]).sum(1) / real.sum(1, keepdim=True)).cpu().numpy()
    return vectors


class Plain(LightningModule):
    def __init__(self, settings, vocabulary, events, integration, summary_width):
        super().__init__()
        width, self.settings, self.integration = settings.width, settings, integration
        self.codes, self.features = nn.Embedding(vocabulary, width), nn.Linear(3, width)
        self.positions = nn.Parameter(torch.randn(events, width))
        self.class_token = nn.Parameter(torch.randn(width))
        layer = nn.TransformerEncoderLayer(
            width, settings.heads, 4 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, settings.layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, 1)
        if integration:
            self.summary = nn.Linear(summary_width, 2 * width if integration == "film" else width)
        self.epoch_seconds, self.scored = [], []

    def forward(self, tokens, features, summary):
        codes = self.codes(tokens)
        if self.integration == "film":
            scale, shift = self.summary(summary)[:, None].chunk(2, dim=-1)
            codes = codes * (1 + scale) + shift
        events = codes + self.features(features)
        if self.integration == "token":
            events = torch.cat([events[:, :-1], self.summary(summary)[:, None]], dim=1)
        states = torch.cat([self.class_token.expand(len(tokens), 1, -1), events + self.positions], dim=1)
        padding = nn.functional.pad(tokens == 0, (1, 0)) if self.is_padded else None
        return self.head(self.encoder(states, src_key_padding_mask=padding)[:, 0])[:, 0]

    def training_step(self, batch):
        return nn.functional.binary_cross_entropy_with_logits(self(*batch[:-1]), batch[-1])

    def validation_step(self, batch):
        self.scored.append(torch.stack([batch[-1], self(*batch[:-1]).sigmoid()]))

    def on_validation_epoch_end(self):
        label, probability = torch.cat(self.scored, dim=1).double().cpu().numpy()
        self.scores, self.scored = Binary().score(label > 0, probability), []

    def on_train_epoch_start(self):
        self.started = time.perf_counter()

    def on_train_epoch_end(self):
        self.epoch_seconds.append(time.perf_counter() - self.started)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate)


def fit(data, events, settings, device="cpu", integration=None, summaries=None, seed=0):
    """An in-memory DataLoader and a default Trainer, without its progress bar. Returns the trained `Plain`."""
    torch.manual_seed(seed)
    cohort = data.cohort
    tokens, features, lengths = gather_tails(data, events)
    summaries = np.zeros((len(tokens), 1), np.float32) if summaries is None else summaries
    columns = [torch.tensor(array) for array in (tokens, features, summaries, cohort.label.astype(np.float32))]
    train, tuning, held_out = (
        DataLoader(
            TensorDataset(*(column[cohort.rows(split)] for column in columns)), settings.batch_size, split == TRAIN
        )
        for split in (TRAIN, TUNING, HELD_OUT)
    )
    model = Plain(settings, cohort.vocabulary_size, tokens.shape[1], integration, summaries.shape[1])
    model.is_padded = lengths.min() < tokens.shape[1]
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        options = {"enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": folder}
        trainer = Trainer(accelerator=device, devices=1, max_epochs=settings.max_epochs, gradient_clip_val=1, **options)
        trainer.fit(model, train, tuning)
        trainer.validate(model, held_out, verbose=False)
    return model
