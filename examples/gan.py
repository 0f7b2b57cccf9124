"""A small GAN that learns to draw digits: two models, two optimizers, and no DataLoader. It is plain PyTorch.

    mlhw measure --steps-per-epoch 28 examples/gan.py

The data is scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998), so nothing is downloaded.
"""

import argparse
import time

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torchvision.utils import save_image

NOISE = 64
LOG_EVERY = 28  # steps, which is an epoch at the default batch size


def generator() -> nn.Module:
    return nn.Sequential(
        *(nn.ConvTranspose2d(NOISE, 64, 4), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1), nn.Tanh()),
    )


def discriminator() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 4, stride=2, padding=1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(32, 64, 4, stride=2, padding=1), nn.BatchNorm2d(64), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(64, 1, 4), nn.Flatten()),
    )


def loss_for(scores: torch.Tensor, *, real: bool) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(scores, torch.full_like(scores, float(real)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a GAN on digits.")
    parser.add_argument("--steps", type=int, default=1400)
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    small = torch.tensor(load_digits().images, dtype=torch.float32)[:, None] / 8 - 1
    images = functional.interpolate(small, size=16, mode="bilinear").to(device)
    artist, critic = generator().to(device), discriminator().to(device)
    artists_optimizer = torch.optim.Adam(artist.parameters(), 2e-4, betas=(0.5, 0.999))
    critics_optimizer = torch.optim.Adam(critic.parameters(), 2e-4, betas=(0.5, 0.999))

    began = time.perf_counter()
    for step in range(1, args.steps + 1):
        real = images[torch.randint(len(images), (args.batch_size,), device=device)]
        drawn = artist(torch.randn(args.batch_size, NOISE, 1, 1, device=device))

        critics_optimizer.zero_grad()
        critics_loss = loss_for(critic(real), real=True) + loss_for(critic(drawn.detach()), real=False)
        critics_loss.backward()
        critics_optimizer.step()

        artists_optimizer.zero_grad()
        artists_loss = loss_for(critic(drawn), real=True)
        artists_loss.backward()
        artists_optimizer.step()

        if step % LOG_EVERY == 0:
            losses = f"critic {critics_loss.item():.3f}, artist {artists_loss.item():.3f}"
            print(f"step {step}: {losses}, {1000 * (time.perf_counter() - began) / LOG_EVERY:.2f} ms a step")
            began = time.perf_counter()
    save_image(drawn.detach(), "digits.png", normalize=True)


if __name__ == "__main__":
    main()
