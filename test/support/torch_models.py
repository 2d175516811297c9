"""Small models with random weights, each with an example of its input. Importing this needs torch."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.first_norm, self.second_norm = heads, nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.first_norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(rotary(q), rotary(k), v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, value = self.up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * value)


def rotary(x):
    steps, size = x.shape[-2:]
    angles = torch.outer(torch.arange(steps), 10000 ** (-torch.arange(0, size, 2) / size)).repeat(1, 2)
    low, high = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()


def decoder():
    table, head = nn.Embedding(50, 32), nn.Linear(32, 50, bias=False)
    head.weight = table.weight
    return nn.Sequential(table, Block(32, 4), Block(32, 4), nn.RMSNorm(32), head), torch.randint(50, (2, 9))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding="same"), nn.GroupNorm(2, 8))
        self.bottom = nn.Sequential(nn.AvgPool2d(2), nn.SiLU(), nn.ConvTranspose2d(8, 4, 2, stride=2))
        self.up = nn.Sequential(nn.Conv2d(12, 4, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.last = nn.Conv2d(12, 2, 3, padding=1)
        for statistic in (self.top[1].running_mean, self.top[1].running_var):
            statistic.uniform_(0.5, 2)

    def forward(self, image):
        top = self.top(image)
        middle = self.middle(top)
        bottom = self.bottom(middle)
        up = self.up(torch.cat([middle, bottom], 1))
        return self.last(torch.cat([top, up, functional.interpolate(bottom, scale_factor=2)], 1))


def u_net():
    return UNet(), torch.randn(2, 3, 8, 12)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    return layer, torch.randn(2, 5, 16)


def recurrent():
    return nn.LSTM(4, 6, batch_first=True), torch.randn(2, 3, 4)


MODELS = {make.__name__: make for make in (decoder, u_net, encoder, recurrent)}
