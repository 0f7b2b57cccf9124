"""A small convolutional network that reads handwritten digits. It is plain PyTorch, and knows nothing of mlhw.

    mlhw measure examples/classifier.py --batch-size 128

The data is scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998), so nothing is downloaded.
"""

import argparse
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a digit classifier.")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    digits = load_digits()
    images = functional.interpolate(torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, size=32)
    labels = torch.tensor(digits.target)
    training = TensorDataset(images[:1536], labels[:1536])
    loader = DataLoader(training, args.batch_size, shuffle=True, num_workers=args.workers)
    test_images, test_labels = images[1536:].to(device), labels[1536:].to(device)

    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 8 * 8, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    best = 0.0
    for epoch in range(1, args.epochs + 1):
        model.train()
        began = time.perf_counter()
        for batch, targets in loader:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(batch.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
        last_loss = loss.item()  # which waits for a GPU, so that the time is true
        step_ms = 1000 * (time.perf_counter() - began) / len(loader)

        model.eval()
        with torch.no_grad():
            accuracy = (model(test_images).argmax(1) == test_labels).float().mean().item()
        print(f"epoch {epoch}: loss {last_loss:.3f}, accuracy {accuracy:.1%}, {step_ms:.2f} ms a step")
        if accuracy > best:
            best = accuracy
            torch.save(model.state_dict(), "best.pt")


if __name__ == "__main__":
    main()
