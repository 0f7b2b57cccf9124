"""The input benchmark: how fast the disk reads a folder of images, and a DataLoader turns them into batches."""

import os
import random
import resource
import time
from contextlib import suppress
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from mlhw import paths
from mlhw.datasets.images.decoding import SUFFIXES
from mlhw.datasets.images.file_trees import walk
from mlhw.engine.benchmarks import timing
from mlhw.engine.clock import PhaseClock
from mlhw.engine.loop.feeds import workers_that_fit
from mlhw.errors import InputError
from mlhw.events import EventWriter
from mlhw.results import Notice, Progress, Reading
from mlhw.spec import RunSpec
from mlhw.workloads import bench_options

SAMPLE_FILES = 256
DISK_TEST_S = 20


class Images(Dataset[Tensor | None]):
    """What `ImageFolder` does with the usual ImageNet training transform. A damaged file gives None."""

    def __init__(self, files: list[Path], side: int) -> None:
        self.files = files
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(side),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __getitem__(self, index: int) -> Tensor | None:
        try:
            with Image.open(self.files[index]) as image:
                tensor: Tensor = self.transform(image.convert("RGB"))
                return tensor
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None


def perform(spec: RunSpec, log: EventWriter, clock: PhaseClock) -> None:
    clock.enter("data", "Listing the images")
    wanted = bench_options.numbers(spec, "batches")[0] * spec.batch_size
    files = _files(spec, log, wanted)
    timing.start(spec, log, clock)

    log.write(Progress(activity="Reading the files"))
    cold = _read_from_disk(files, log)
    text = "The files were dropped from the page cache before each pass, so it began cold."
    if not cold:
        text = "The files could not be seen to leave the page cache, so treat it as warm: the disk may be slower."
    elif len(files) < wanted:
        text += f" A pass reads {wanted:,} images from {len(files):,} files, so the repeats came from the cache."
    log.write(Notice(code="cache", text=text))

    side = spec.image_size or bench_options.IMAGE_SIZE
    order = list(islice(cycle(range(len(files))), wanted))
    batches = [order[start : start + spec.batch_size] for start in range(0, wanted, spec.batch_size)]
    delivered = wanted
    for workers in bench_options.numbers(spec, "workers"):
        fitting, _ = workers_that_fit(workers, spec.batch_size * 3 * side**2 * 4)
        if fitting < workers:
            text = f"The count of {workers} workers was skipped: shared memory is too small."
            log.write(Notice(code="shared_memory", text=f"{text} In Docker, raise --shm-size."))
            continue
        log.write(Progress(activity=f"Loading with {workers} workers"))
        delivered, seconds = _load(Images(files, side), batches, workers)
        if not delivered:
            raise InputError(f"None of the images in {spec.dataset} can be decoded. Choose another folder.")
        log.write(Reading(name="images", value=delivered / seconds, unit="images/s", labels={"workers": workers}))
    if delivered < wanted:
        text = f"{wanted - delivered:,} of {wanted:,} reads met a damaged file, and are not counted in the rate."
        log.write(Notice(code="damaged", text=text))


def _files(spec: RunSpec, log: EventWriter, wanted: int) -> list[Path]:
    """As many files as a pass reads, in the shuffled order of training."""
    if spec.dataset == bench_options.NONE:
        text = f"No folder was given, so these are {SAMPLE_FILES} made-up 500×375 JPEGs in mlhw's home folder."
        log.write(Notice(code="synthetic", text=text))
        files = _sample_files()
    else:
        files = [Path(file) for _, file, _ in walk(Path(spec.dataset)) if Path(file).suffix.lower() in SUFFIXES]
    if not files:
        raise InputError(f"{spec.dataset} holds no image files. Choose another folder.")
    return random.Random(spec.seed).sample(files, min(wanted, len(files)))


def _sample_files() -> list[Path]:
    """Make JPEGs of smooth colour with grain, which compress about as photographs do."""
    files = [paths.cache_dir() / "sample-images" / f"{number}.jpg" for number in range(SAMPLE_FILES)]
    grain = np.random.default_rng(0).integers(0, 32, (375, 500, 1), dtype=np.uint8)
    for number, file in enumerate(files):
        if not file.exists():
            colours = np.random.default_rng(number).integers(0, 192, (24, 32, 3), dtype=np.uint8)
            smooth = np.asarray(Image.fromarray(colours).resize((500, 375), Image.Resampling.BILINEAR))
            jpeg = BytesIO()
            Image.fromarray(smooth + grain).save(jpeg, "JPEG", quality=90)
            paths.write_atomically(file, jpeg.getvalue())
    return files


def _drop_from_cache(files: list[Path]) -> None:
    if hasattr(os, "posix_fadvise"):  # not on macOS
        for file in files:
            with suppress(OSError), file.open("rb") as opened:
                os.fdatasync(opened.fileno())  # a page that is not yet on the disk cannot be dropped
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_from_disk(files: list[Path], log: EventWriter) -> bool:
    """Read the files one after another. Returns whether the kernel counted the bytes as coming from a disk."""
    _drop_from_cache(files)
    size_bytes = 0
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    began = time.perf_counter()
    for file in files:
        with suppress(OSError):
            size_bytes += len(file.read_bytes())
        if (seconds := time.perf_counter() - began) > DISK_TEST_S:
            break
    cold = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks) * 512 > 0.9 * size_bytes
    labels: timing.Labels = {"cache": "cold" if cold else "warm"}
    log.write(Reading(name="disk", value=size_bytes / 1e6 / seconds, unit="MB/s", labels=labels))
    return cold


def _collate(images: list[Tensor | None]) -> Tensor:
    decoded = [image for image in images if image is not None]
    batch: Tensor = torch.utils.data.default_collate(decoded) if decoded else torch.empty(0)
    return batch


def _load(images: Images, batches: list[list[int]], workers: int) -> tuple[int, float]:
    """The images delivered and the seconds taken, once the workers have started."""
    plan = [[0]] * max(1, workers)  # a first pass of one image each starts the workers
    loader = DataLoader(
        images, batch_sampler=plan, num_workers=workers, collate_fn=_collate, persistent_workers=workers > 0
    )
    for _ in loader:
        pass
    plan[:] = batches
    _drop_from_cache(images.files)
    began = time.perf_counter()
    delivered = sum(len(batch) for batch in loader)
    return delivered, time.perf_counter() - began
