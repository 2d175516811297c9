"""Single torch operators by family, each an expression over the tensors of `operands`."""

_FAMILIES = {
    "arithmetic": """x + y; x - 2 * y; x / p; x % p; x.fmod(p); x.div(p, rounding_mode='floor'); -x
        x.abs(); x.sign(); x.floor(); x.ceil(); x.round(); x.trunc(); x.frac(); x ** 3; p ** y; 2 ** x
        p ** -0.5; p.reciprocal(); x.clamp(-0.5, 0.5); x.maximum(y); x.lerp(y, 0.3); x.addcmul(y, p)
        x.hypot(y); (x / (y > 0)).nan_to_num(1, 2, 3); x.double() * 0.1; x.half() + y.half()""",
    "functions": """x.exp(); x.expm1(); x.exp2(); p.log(); p.log2(); p.log10(); p.log1p(); p.sqrt()
        p.rsqrt(); x.sin(); x.cos(); x.atan(); x.atan2(y); x.sinh(); x.cosh(); x.asinh(); x.tanh()
        x.erf(); x.tanh().asin(); x.logaddexp(y); x.xlogy(p); x.sigmoid().logit()""",
    "activations": """x.relu(); x.sigmoid(); F.gelu(x); F.gelu(x, approximate='tanh'); F.silu(x)
        F.mish(x); F.elu(x); F.selu(x); F.celu(x); F.leaky_relu(x); F.prelu(x, c); F.relu6(9 * x)
        F.hardswish(x); F.hardsigmoid(x); F.softplus(30 * x); F.logsigmoid(200 * x); F.softsign(x)
        F.softshrink(x); F.glu(x); F.threshold(x, 0.1, 2); x.softmax(-1); x.log_softmax(1)
        F.dropout(x, training=False)""",
    "integers and masks": """x > y; (x > 0) & ~(y > 0); x.where(m, y); x.masked_fill(m, -1e9); x.isnan()
        n * 2 ** 40 + 1; (n - 3) // 2; (n - 3) % 4; n << 2; n ^ 5; n / 4; (9 * x).long()
        (40 * p).byte() > 130; m.sum(); m.any(1); m.all(); F.one_hot(n, 6); a.tril(); a.triu(1)
        torch.arange(8) * a; torch.eye(6, 8) + a; torch.linspace(0, 1, 8) * a; torch.full_like(a, 3)""",
    "corner cases": """(n + 2 ** 60) // 7; (n - 2 ** 60).div(n + 1, rounding_mode='trunc')
        (n + 2 ** 62) % (2 ** 63 - 1)
        torch.full_like(v, 0.1) > 0.1; (n + 1).reciprocal(); (0 * x).signbit(); y.copysign(0 * x)
        x.log().fmax(y)
        m.all((1, 3)); v[0].softmax(0); v[0].cumsum(0); v[0].repeat(2); x.new_ones(3)
        torch.block_diag(a, v); v[:6].addmv(a, v); x.dist(y)
        F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3).transpose(1, 2).view(2, 4, -1)""",
    "reductions": """x.sum(); x.sum((1, 3)); x.mean(-1); x.prod(1); x.amax((2, 3)); x.min(); x.max(1)
        x.argmax(); x.argmin(2); x.var(1); x.std(); x.norm(dim=-1); x.norm(1); x.logsumexp(2)
        x.cumsum(-1); n.cumsum(0); x.cumprod(1); F.normalize(x); F.cosine_similarity(x, y)
        F.mse_loss(x, y); F.cross_entropy(a, n[0]); F.smooth_l1_loss(x, y)
        F.binary_cross_entropy_with_logits(x, p / 5)""",
    "products": """a @ a.T; x @ y.mT; a @ v; v @ v; v.outer(v); F.linear(x, a, a[:, 0]); x[0].bmm(y[0].mT)
        torch.einsum('bhij,bhkj->bik', x, y); a[:, :6].addmm(a, a.T, beta=0.5, alpha=2); a[:, :6].trace()
        F.scaled_dot_product_attention(x, y, p); F.scaled_dot_product_attention(x, y, p, is_causal=True)
        F.scaled_dot_product_attention(x, y[:, :2], p[:, :2], m[..., :6], enable_gqa=True); n @ n.T""",
    "narrow types": """n.byte().new_full((2,), 200); n.byte() @ n.byte().T * 9; (n.char() * 50) @ n.char().T
        (n.byte() - 3) // 2; (n.byte() - 3).max(); (n.short() * 9000).abs()
        (40 * p).byte() / 255; (40 * p).byte().amax(1); (40 * p).byte() * 3 // 7
        p.bfloat16().sum(); p.half().cumsum(-1); x.half().softmax(-1)
        p.bfloat16().flatten(1) @ p.bfloat16().flatten(1).T
        p.bfloat16().flatten(2) @ p.bfloat16().flatten(2).mT; F.avg_pool2d(p.bfloat16(), 6)""",
    "ties and NaNs": """x.log().isfinite(); x.log() == x.log(); x.log() >= x.log(); x.log() <= x.log()
        (1e9 * x).fmod(p); x.fmod(p / 0); torch.arange(9.0) // 0.1; x // (y / 0); F.max_pool2d(x[0], 2)
        x.log().isclose(y / 0, 0.5); x.log().isclose(y.log(), 0.5, equal_nan=True)
        (4 * x).round().argmax(1); (4 * x).round().min(2); x.log().argmin(-1)
        x.log().max(1); x.log().clamp(0, 1); x.log().maximum(y); y.minimum(x.log()); x.log().relu()
        F.relu6(x.log()); F.max_pool2d(x.log(), 2); n.clamp(0.5, 3.5); n ** 5; (n - 3).fmod(2); a.roll(5)""",
    "convolutions": """F.conv1d(x[0].mT[:, :4], w[..., 0]); F.conv2d(x, w, c, 2, 1)
        F.conv2d(x, w, dilation=2); F.conv2d(x, w[..., :2], padding='same')
        F.conv2d(x, w[:, :2], groups=2); F.conv2d(x, w[:, :1], c, padding=1, groups=4)
        F.conv3d(x[:, None], w[:, None], padding=1); F.conv_transpose2d(x, w, c, 2, 1, 1)
        F.conv_transpose2d(x, w[:, :1], stride=2, groups=2)
        F.conv_transpose1d(x[:, :, 0], w[..., 0], stride=3); F.unfold(x, 3, padding=1)
        F.conv_transpose2d(x, w[:, :1], c, 2, 1, groups=4); F.conv_transpose2d(x, w, None, 2, 3, 1, 1, 2)
        F.conv_transpose2d(x, w[..., :2], c, (4, 2), (0, 2), (3, 0))""",
    "pools and norms": """F.max_pool2d(x, 3, 2, 1); F.max_pool2d(x, 3, 2, ceil_mode=True)
        F.max_pool1d(x[0], 2); F.avg_pool2d(x, 2); F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
        F.avg_pool3d(x, 2); F.avg_pool2d(x, 3, 2, 1, ceil_mode=True); F.adaptive_avg_pool2d(x, 1)
        F.adaptive_avg_pool2d(x, (4, 3)); F.adaptive_max_pool2d(x, 2); F.batch_norm(x, c, c * c, c, c)
        F.batch_norm(x, None, None, training=True); F.layer_norm(x, (8,), v, v); F.group_norm(x, 2, c, c)
        F.instance_norm(x); F.rms_norm(x, (8,), v); F.local_response_norm(x, 3)""",
    "movement": """x.permute(3, 1, 0, 2); x.reshape(3, -1); x.mT.flatten(); x[:, 1:, ::2, -3:]
        x.flip(1, 3); x.roll(3, -1); a.repeat(2, 3); a.repeat_interleave(2, 1); v.expand(3, 8)
        torch.cat([x, y[:, :1]], 1); torch.stack([x, y], -1); x.chunk(3, 2); a.diagonal(); v.diag()
        a.unfold(1, 3, 2); F.pixel_shuffle(x, 2); F.pad(x, (1, 2, 0, -1), value=3)
        F.pad(x, (2, 1, 1, 2), 'reflect'); F.pad(x, (2, 1, 1, 2), 'replicate')
        F.pad(x, (2, 1, 1, 2), 'circular'); a.slice_scatter(a[:, :4], 1, step=2)
        a.select_scatter(v, 0, 2)""",
    "lookups": """F.embedding(n, a); a[n]; a[n - 6]; a[n, n]; x[:, :, n[0]]; a.gather(1, n)
        a.index_select(0, n[1]); a[:3].take_along_dim(n, 1); F.interpolate(x, scale_factor=2)
        F.interpolate(x, (9, 5)); F.interpolate(x, scale_factor=2, mode='bilinear')
        F.interpolate(x, (7, 11), mode='bilinear', align_corners=True)
        F.interpolate(x[0], 12, mode='linear'); F.interpolate(x, (7, 11), mode='bicubic')
        F.grid_sample(x, y[..., :2], align_corners=False)""",
}
OPERATORS = {
    family: [each.strip() for line in text.splitlines() for each in line.split(";")]
    for family, text in _FAMILIES.items()
}


def operands():
    import torch

    torch.manual_seed(0)
    image = (2, 4, 6, 8)
    shapes = {"x": image, "y": image, "a": (6, 8), "v": (8,), "c": (4,), "w": (4, 4, 3, 3)}
    others = {"p": 0.5 + 4 * torch.rand(image), "m": torch.rand(image) < 0.4, "n": torch.randint(6, (3, 6))}
    return {name: torch.randn(shape) for name, shape in shapes.items()} | others


def module_of(expressions):
    """Takes the operands by name, and gives a list of the results."""
    import torch

    source = f"lambda self, {', '.join(operands())}: [{', '.join(expressions)}]"
    forward = eval(source, {"torch": torch, "F": torch.nn.functional})
    return type("Operators", (torch.nn.Module,), {"forward": forward})()
