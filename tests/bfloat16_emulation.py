"""A fast bfloat16 convolution for CPUs without bfloat16 instructions."""

import torch

_conv2d = torch.nn.functional.conv2d


def emulate_conv2d(planes, weight, bias=None, *args, **kwargs):
    """`conv2d` that accumulates bfloat16 operands in float32, as bfloat16 hardware does.

    The output and the gradients are rounded to bfloat16. Mixed dtypes still raise an error.
    """
    dtypes = {operand.dtype for operand in (planes, weight, bias) if operand is not None}
    if dtypes != {torch.bfloat16}:
        return _conv2d(planes, weight, bias, *args, **kwargs)
    float_bias = None if bias is None else bias.float()
    return _conv2d(planes.float(), weight.float(), float_bias, *args, **kwargs).bfloat16()
