"""Train your own module, dataset and loss. Kill it at any point and run it again: it continues."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn
from torchvision import datasets, transforms

import treadle

with TemporaryDirectory() as folder:
    treadle.jobs.write_digits(Path(folder))
    dataset = list(datasets.ImageFolder(folder, transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])))
torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10))

update = treadle.Supervised(model, dataset, nn.CrossEntropyLoss(), batch_size=64, lr=3e-3)
treadle.Loop([update], epochs=20, out="runs/own-model", extensions=[treadle.Progress(), treadle.History()]).run()
