from fp4jit import aiter as ours


def e8m0_shuffle(scale):
    return ours.e8m0_shuffle(scale)
