"""Trains net.py on x.npy and y.npy, and saves it in each of PyTorch's ways, with its own answers."""

import numpy as np
import torch
from net import build

torch.manual_seed(1)
x, y = torch.from_numpy(np.load("x.npy")), torch.from_numpy(np.load("y.npy"))
net = build()
optimiser = torch.optim.Adam(net.parameters(), 0.01)
for _ in range(80):
    optimiser.zero_grad()
    torch.nn.functional.nll_loss(net(x).log(), y).backward()
    optimiser.step()
net.eval()
np.save("answers.npy", net(x).detach().numpy())
torch.save({"epoch": 80, "state_dict": torch.nn.DataParallel(net).state_dict()}, "net.pth")
torch.save(net.state_dict(), "state.pt")
torch.save(net, "pickled.pth")
torch.jit.script(net).save("script.pt")
torch.export.save(torch.export.export(net, (x[:2],), dynamic_shapes=[{0: torch.export.Dim.AUTO}]), "program.pt2")
