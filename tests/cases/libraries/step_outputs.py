"""A LightningModule collects each step's scores for the end of the epoch, and never clears them."""
import lightning
import torch
from job import FIXED, steps


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ((torch.randn(64, 128), torch.randint(200, (64,))) for _ in steps(0.1))


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 200))
        self.outputs = []

    def training_step(self, batch, index):
        scores = self.net(batch[0])  # culprit
        self.outputs.append(scores.detach())  # holder
        if FIXED and index % 20 == 0:
            self.outputs.clear()
        return torch.nn.functional.cross_entropy(scores, batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


torch.set_num_threads(1)
model = Classifier()
lightning.Trainer(max_epochs=1, barebones=True).fit(model, torch.utils.data.DataLoader(Batches(), batch_size=None))
