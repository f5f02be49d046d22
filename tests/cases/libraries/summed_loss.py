"""A LightningModule sums a second loss for its log, and with it the graph of every step."""
import lightning
import torch
from job import FIXED, steps


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (torch.randn(32, 128) for _ in steps(0.1))


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(128, 64), torch.nn.Tanh(), torch.nn.Linear(64, 128))
        self.total = 0.0

    def training_step(self, batch, index):
        error = (self.net(batch + 0.1) - batch).abs().mean()  # culprit
        self.total += error.item() if FIXED else error  # holder
        return torch.nn.functional.mse_loss(self.net(batch), batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.set_num_threads(1)
model = Autoencoder()
lightning.Trainer(max_epochs=1, barebones=True).fit(model, torch.utils.data.DataLoader(Batches(), batch_size=None))
