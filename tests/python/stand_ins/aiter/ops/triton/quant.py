from fp4jit import aiter as ours


def dynamic_mxfp4_quant(x, scaling_mode="even"):
    return ours.dynamic_mxfp4_quant(x, scaling_mode)
