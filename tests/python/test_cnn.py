"""The example's CNN follows PyTorch, running statistics included."""

import json
import subprocess

import torch
from torch import nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(16)
        self.head = nn.Linear(64, 4)

    def forward(self, x):
        x = functional.max_pool2d(self.norm1(self.conv1(x)).relu(), 2)
        x = functional.avg_pool2d(self.norm2(self.conv2(x)).relu(), 4)
        return self.head(x.flatten(1))


def test_ten_steps_follow_pytorch():
    lines = subprocess.check_output(["cnn_steps"], text=True).splitlines()
    ours = {
        name: torch.tensor(data).float().view(shape) for name, shape, data in map(json.loads, lines)
    }

    def check(name, expected):
        torch.testing.assert_close(ours[name], expected.float(), atol=2e-5, rtol=1e-4)

    net = Net()
    net.load_state_dict({name: ours[f"before.{name}"] for name in net.state_dict()})
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    for step in range(10):
        loss = functional.cross_entropy(
            net(ours[f"pictures.{step}"]), ours[f"labels.{step}"].long()
        )
        check(f"loss.{step}", loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for name, value in net.state_dict().items():
        check(f"after.{name}", value)
    check("logits", net.eval()(ours["pictures.9"]))
