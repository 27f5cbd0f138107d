"""The ways that the manual gives for Hugging Face's Trainer, Accelerate and Lightning."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch import nn

from support import DEVICE, randint, randn, reporting

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["accelerate", "lightning", "transformers"])),
    reason="needs accelerate, lightning and transformers",
)


@pytest.fixture(scope="module")
def apart():
    """Calls a function in another process, since these libraries patch torch.compile and set global state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])
        patch.setenv("OMP_NUM_THREADS", "1")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield lambda function, *args: pool.submit(function, *args).result()


def in_place(model):
    model.compile(backend="nvfuser")
    return model


def wrapped(model):
    return torch.compile(model, backend="nvfuser")


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 64}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, use_cache=False))


def with_trainer(switch_on, folder, **settings):
    from transformers import Trainer, TrainingArguments

    model = llama()
    # Trainer drops the columns that the model's signature lacks.
    rows = [{"input_ids": ids, "labels": ids, "text": "unused"} for ids in randint(64, 4, 8, device="cpu")]
    settings |= {"optim": "sgd", "learning_rate": 0.1, "max_steps": 2, "per_device_train_batch_size": 2}
    arguments = TrainingArguments(folder, use_cpu=DEVICE == "cpu", report_to=[], **settings)
    trainer = Trainer(switch_on(model), arguments, train_dataset=rows)
    trainer.train()
    trainer.save_model()
    return type(model).from_pretrained(folder).state_dict()


def with_accelerate(switch_on, folder):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=DEVICE == "cpu")
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU())
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    model = switch_on(model)
    for batch in randn(2, 4, 8):
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
        optimizer.zero_grad()
    return accelerator.unwrap_model(model, keep_torch_compile=False).state_dict()


def with_lightning(switch_on, folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.GELU())

        def training_step(self, batch):
            loss = self.layers(batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(accelerator=DEVICE, max_epochs=1, logger=False, default_root_dir=folder)
    trainer.fit(switch_on(Module()), torch.utils.data.DataLoader(randn(8, 8, device="cpu"), 4))
    return torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"]


def compare_with_eager(train, switch_on, folder):
    """Returns the passes that had generated kernels."""
    torch.manual_seed(0)
    expected = train(lambda model: model, folder / "eager")
    torch.manual_seed(0)
    with reporting() as report:
        torch.testing.assert_close(train(switch_on, folder / "compiled"), expected)
    return {segment.phase for segment in report.segments if segment.source}


@pytest.mark.parametrize(
    ("train", "switch_on"), [(with_trainer, in_place), (with_accelerate, wrapped), (with_lightning, wrapped)]
)
def test_training_runs_kernels_and_saves_eagers_weights(apart, train, switch_on, tmp_path):
    assert apart(compare_with_eager, train, switch_on, tmp_path) == {"forward", "backward"}


def trainer_by_name(folder):
    with_trainer(lambda model: model, folder, torch_compile_backend="nvfuser", tf32=False)


def test_trainer_still_refuses_the_name_as_the_manual_says(apart, tmp_path):
    with pytest.raises(ValueError, match="not a valid DynamoBackend"):
        apart(trainer_by_name, tmp_path)
