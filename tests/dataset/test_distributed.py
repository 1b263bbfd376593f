"""Two real ranks under Lightning, with gloo on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import json, pathlib
import lightning, numpy as np, torch
import rollreg as rr

data = rr.from_episodes([{"n": np.arange(40)}])


class Listener(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), {}

    def training_step(self, batch):
        self.seen.setdefault(self.current_epoch, []).extend(batch["n"].tolist())
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


# The loader is made, and asked for its length, before the ranks know of each other.
loader = data.batches(4, shuffle=True, shard="auto").to_torch()
len(loader)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, limit_train_batches=4,
    logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
)
trainer.fit(model := Listener(), loader)
list(data.batches(4)), list(data.batches(4, shuffle=True, shard=(0, 1)))
try:
    data.batches(4, shuffle=True)
except rr.UsageError as error:
    ours = str(error)
pathlib.Path(f"{trainer.global_rank}.json").write_text(json.dumps([[*model.seen.values()], ours]))
trainer.strategy.barrier()
"""


def test_ranks_are_disjoint_and_each_epoch_is_shuffled_anew(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    (tmp_path / "train.py").write_text(PROGRAM)
    command, env = [sys.executable, "train.py"], os.environ | loopback
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=500)
    assert result.returncode == 0, result.stderr.decode()
    (first, message), (second, _) = (json.loads((tmp_path / f"{n}.json").read_text()) for n in "01")
    assert [len({*a, *b}) for a, b in zip(first, second, strict=True)] == [32] * 3
    assert len({tuple(epoch) for epoch in first}) == 3
    assert "2 ranks" in message
    assert 'shard="auto"' in message
