"""Real scripts, traced on a machine that need not have a GPU. Each takes some seconds, so each shows several things."""

import sys
import textwrap
import threading
from contextlib import suppress

import psutil
import pytest

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.advisor.script_work import own_job
from mlhw.errors import InputError
from mlhw.lab.estimates import advice, script_profiles
from mlhw.predictor.job import Variant
from mlhw.spec import Script

pytestmark = pytest.mark.slow

START = """\
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, outputs))
data = TensorDataset(torch.randn(1000, 32), torch.randint(0, 10, (1000,)))
"""
MLP_PARAMETERS = 32 * 64 + 64 + 64 * 10 + 10


def written(folder, body, start=START):
    (folder / "train.py").write_text(start + textwrap.dedent(body))
    return folder / "train.py"


def traced(folder, body, **fields):
    return script_profiles.trace(Script(path=str(written(folder, body)), **fields))


def line_with(folder, words):
    lines = (folder / "train.py").read_text().splitlines()
    return f"train.py:{next(number for number, line in enumerate(lines, 1) if words in line)}"


def products(profile, batch, autocast=False):
    """The (m, n, k) of each forward matrix product, once for each call."""
    ops = [op for op in profile.pass_for(Variant(autocast=autocast)).ops if op.name in ("mm", "addmm")]
    return sorted(tuple(op.dims_at(batch)[1:]) for op in ops if not op.backward for _ in range(op.calls))


def compiles(profile):
    """Whether the script's job is compiled, and whether it runs as CUDA graphs."""
    job = own_job(profile, None)
    return job.compile, job.cuda_graphs


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    body = """
        import torchvision
        model = torchvision.models.resnet50(weights="DEFAULT").cuda()
        optimizer = torch.optim.Adam(model.parameters())
        images = TensorDataset(torch.zeros(1, 3, 224, 224).expand(200, -1, -1, -1), torch.zeros(200, dtype=torch.long))
        for x, y in DataLoader(images, 16, shuffle=True, num_workers=2, pin_memory=True):
            x, y = x.cuda(non_blocking=True), y.to("cuda")
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
    """
    return traced(tmp_path_factory.mktemp("resnet"), body)


@pytest.mark.parametrize(
    "change", [{}, {"batch_size": 100}, {"precision": "amp"}, {"accumulation": 4}, {"checkpointing": True}]
)
def test_a_script_that_does_what_a_named_job_does_gets_the_same_answer(resnet, change):
    own = advice.answer_for_script(Question(**change), resnet, None, measure=False)
    question = Question(**{"model": "torchvision:resnet50", "batch_size": 16, "samples": 200, **change})
    named = advice.answer(question, measure=False)
    assert [gpu.time.job_s for gpu in own.gpus] == pytest.approx([gpu.time.job_s for gpu in named.gpus], rel=0.02)
    assert [gpu.peak_mib for gpu in own.gpus] == pytest.approx([gpu.peak_mib for gpu in named.gpus], rel=0.02)


def test_a_script_full_of_cuda_is_traced_with_its_amp_and_leaves_its_files_alone(tmp_path):
    (tmp_path / "best.pt").write_text("a week of training")
    profile = traced(
        tmp_path,
        """
        import copy
        assert torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory
        model = torch.compile(mlp(32, 10).to("cuda:0"))
        torch.optim.AdamW.__hash__ = None
        average = copy.deepcopy(model).requires_grad_(False)
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
        x, y, best = data.tensors[0].cuda(), data.tensors[1].cuda(), float("inf")
        for epoch in range(100):
            for rows in torch.randperm(1000, device="cuda").split(250):
                with torch.autocast("cuda"):
                    scores = model(x[rows])
                    loss = F.cross_entropy(scores, y[rows])
                assert scores.is_cuda and int(y.max()) == 9
                scaler.scale(loss).backward()
                scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), torch.cuda.synchronize()
                wrong = (scores.argmax(1) != y[rows]).nonzero()
                if torch.isfinite(loss) and loss < best:
                    best = loss.item()
                    torch.save(model.state_dict(), "best.pt")
                    open("log.txt", "a").write(f"{loss:.3f} {scores.detach().cpu().numpy().mean()}")
        """,
    )
    facts, notes = profile.script, " ".join(profile.notes)
    assert (facts.precision, facts.optimizer, facts.fused_optimizer) == ("amp_fp16", "adamw", True)
    assert (facts.batch_size, facts.has_loader, facts.samples, facts.scales) == (250, False, None, True)
    assert (profile.trainable_parameters, profile.frozen_parameters) == (MLP_PARAMETERS, MLP_PARAMETERS)
    assert profile.buffer_bytes == pytest.approx(1000 * (32 * 4 + 8), rel=0.1)  # the data, which stays on the GPU
    assert f"read at {line_with(tmp_path, 'loss < best')}" in notes and line_with(tmp_path, "y.max") not in notes
    assert f"sizes at {line_with(tmp_path, 'nonzero')}" in notes
    assert facts.compiled and not facts.cuda_graphs
    assert sorted(file.name for file in tmp_path.glob("*.*")) == ["best.pt", "train.py"]
    assert (tmp_path / "best.pt").read_text() == "a week of training"


def test_a_gans_step_has_both_updates_and_not_the_samples_that_it_draws_now_and_then(tmp_path):
    profile = traced(
        tmp_path,
        """
        G, D = mlp(8, 32).cuda(), mlp(32, 1).cuda()
        D.compile(mode="max-autotune-no-cudagraphs")
        for_g, for_d = torch.optim.RMSprop(G.parameters()), torch.optim.RMSprop(D.parameters())
        for turn, (real, _) in enumerate(DataLoader(data, 20)):
            fake = G(torch.cuda.FloatTensor(20, 8).normal_())
            for_d.zero_grad(), D(real.cuda()).mean().backward(), D(fake.detach()).mean().backward(), for_d.step()
            for_g.zero_grad(), F.mse_loss(D(fake), torch.ones(20, 1, device="cuda")).backward(), for_g.step()
            if turn % 10 == 1:
                G(torch.randn(999, 8, device="cuda"))
        """,
    )
    facts = profile.script
    assert (facts.optimizer_names, facts.optimizer_states) == (("RMSprop", "RMSprop"), 1)
    assert (facts.batch_size, facts.accumulation, facts.samples, facts.one_backward) == (20, 1, 1000, False)
    assert products(profile, 7) == sorted([(7, 64, 8), (7, 32, 64), *[(7, 64, 32), (7, 1, 64)] * 3])
    assert compiles(profile) == (True, False)


def test_bare_weights_on_the_cpu_with_no_optimizer_a_compiled_function_and_a_single_step(tmp_path):
    body = """
        import sys
        weight = torch.randn(32, int(sys.argv[1]), requires_grad=True)
        @torch.compile
        def loss_of(x, y):
            return F.cross_entropy(x @ weight, y)
        loss_of(data.tensors[0][:40], data.tensors[1][:40]).backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
    """
    written(tmp_path, body)
    profile = script_profiles.trace(Script(path="train", module=True, args=["10"], folder=str(tmp_path)))
    assert (profile.parameters, profile.script.optimizer, profile.script.batch_size) == (320, "none", 40)
    assert products(profile, 5) == [(5, 10, 32)]
    assert compiles(profile) == (False, False) and "gives loss_of to torch.compile" in " ".join(profile.notes)


def test_accumulation_over_padded_batches_takes_the_longest_and_leaves_evaluation_out(tmp_path):
    profile = traced(
        tmp_path,
        """
        from torch.nn.utils import rnn
        from torch.utils.checkpoint import checkpoint
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.words, self.lstm, self.head = nn.Embedding(50, 16, 0), nn.LSTM(16, 32), nn.LazyLinear(3)
            def forward(self, words, lengths):
                packed = rnn.pack_padded_sequence(self.words(words), lengths.cpu(), True, enforce_sorted=False)
                states = rnn.pad_packed_sequence(self.lstm(packed)[0], True)[0]
                return checkpoint(self.head, states, use_reentrant=False)
        def collate(texts):
            return rnn.pad_sequence(texts, True), torch.tensor([len(text) for text in texts])
        texts = [torch.ones(90 if at == 700 else 3 + at % 11, dtype=torch.long) for at in range(800)]
        model = torch.compile(options={"triton.cudagraphs": True})(Tagger().cuda())
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        with torch.no_grad():
            for _ in range(2000):
                model(*[part.cuda() for part in collate(texts[:50])])
        for turn, (words, lengths) in enumerate(DataLoader(texts, 8, collate_fn=collate), 1):
            model(words.cuda(), lengths.cuda()).sum().backward()
            if turn % 5 == 0:
                optimizer.step(), optimizer.zero_grad()
        """,
    )
    facts = profile.script
    assert (facts.batch_size, facts.accumulation, facts.samples, profile.input_shape) == (40, 5, 800, (90,))
    assert (facts.optimizer, facts.checkpointing) == ("sgd_momentum", True)
    assert products(profile, 8) == [(8 * 90, 3, 32)]
    assert "the largest of the first 100 was traced" in " ".join(profile.notes)
    assert compiles(profile) == (True, True)


def test_a_batch_size_that_is_written_into_the_model_is_not_scaled(tmp_path):
    body = """
        model = nn.Sequential(nn.Flatten(0), nn.Unflatten(0, (16, 32)), mlp(32, 10)).cuda()
        model = torch.compile(model, mode="reduce-overhead")
        for x, y in DataLoader(data, 16):
            F.cross_entropy(model(x.cuda()), y.cuda()).backward()
            for weight in model.parameters():
                weight.data.add_(weight.grad, alpha=-0.1)
    """
    profile = traced(tmp_path, body)
    assert not profile.scales and "could not be repeated with another batch size" in " ".join(profile.notes)
    assert products(profile, 16) == [(16, 10, 64), (16, 64, 32)]
    assert compiles(profile) == (True, True)


def test_accelerate(tmp_path):
    body = """
        from accelerate import Accelerator
        accelerator = Accelerator(gradient_accumulation_steps=4, mixed_precision="bf16")
        model = mlp(32, 10)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), DataLoader(data, 8))
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(F.cross_entropy(model(x), y))
                optimizer.step(), optimizer.zero_grad()
    """
    profile = traced(tmp_path, body)
    facts = profile.script
    assert (facts.batch_size, facts.accumulation, facts.samples, facts.precision) == (32, 4, 1000, "amp_bf16")
    assert products(profile, 3, autocast=True) == [(3, 10, 64), (3, 64, 32)]


def test_lightning_with_its_sanity_check(tmp_path):
    body = """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = mlp(32, 10)
            def training_step(self, batch):
                return F.cross_entropy(self.net(batch[0]), batch[1])
            def validation_step(self, batch):
                self.log("loss", self.training_step(batch))
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        trainer = lightning.Trainer(accelerator="gpu", precision="16-mixed")
        trainer.fit(Task(), DataLoader(data, 16), DataLoader(data, 99))
    """
    profile = traced(tmp_path, body)
    assert (profile.script.batch_size, profile.script.precision) == (16, "amp_fp16")
    assert products(profile, 16, autocast=True) == [(16, 10, 64), (16, 64, 32)]
    assert not (tmp_path / "lightning_logs").exists()


def test_transformers_trainer_on_eight_billion_frozen_weights_that_are_neither_downloaded_nor_held(tmp_path):
    body = """
        from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments
        shape = dict(hidden_size=16384, intermediate_size=57344, num_attention_heads=128, num_hidden_layers=2)
        LlamaConfig(vocab_size=16384, **shape).save_pretrained("only-a-config")
        model = AutoModelForCausalLM.from_pretrained("only-a-config", dtype=torch.bfloat16).requires_grad_(False)
        model.lm_head.requires_grad_(True)
        rows = [{"input_ids": [1] * 128, "labels": [1] * 128}] * 96
        arguments = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=3, bf16=True)
        Trainer(model, arguments, train_dataset=rows).train()
    """
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.2):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    sizes.append(child.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        profile = traced(tmp_path, body)
    finally:
        done.set()
    found = advice.answer_for_script(Question(gpu="T4"), profile, None, measure=False)
    memory, head_mib = found.focus.memory, 16384**2 * 2 / 2**20
    assert found.parameters > 8e9 and max(sizes) < 2 * 2**30
    assert memory.weights_mib == pytest.approx(found.parameters * 2 / 2**20, rel=0.001)
    assert (memory.gradients_mib, memory.optimizer_mib) == (head_mib, 2 * head_mib)
    assert "at 128 tokens, batch 6, bfloat16 weights, AdamW, accumulated in 3 parts" in found.summary
    assert (found.focus.fit, found.work.samples) == ("no", 96)
    assert "torch.compile" not in " ".join(profile.notes)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("print('all done')", "(?s)without using PyTorch.*all done"),
        ("import torch\nprint('read the data')", "(?s)without a training step.*read the data"),
        (
            "import torch\ntorch.ones(2, 3).cuda() @ torch.ones(2, 3).cuda()",
            "(?s)failed with status 1.*line 2.*RuntimeError",
        ),
    ],
)
def test_a_script_with_no_step_gets_a_message_with_its_last_lines(tmp_path, body, said):
    with pytest.raises(InputError, match=said):
        lab.advise(script=written(tmp_path, body, start=""), python=sys.executable)


def test_a_script_that_hangs_is_stopped_with_all_that_it_started(tmp_path):
    body = "import subprocess, time\nprint('pid', subprocess.Popen(['sleep', '600']).pid)\ntime.sleep(600)"
    with pytest.raises(InputError, match=r"(?s)no training step in 2 s.*--time-limit.*pid \d+") as raised:
        lab.advise(script=written(tmp_path, body, start=""), time_limit=2)
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(str(raised.value).split()[-1])).status() == psutil.STATUS_ZOMBIE
