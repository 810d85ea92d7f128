from fp4jit import aiter as ours


def shuffle_weight(x, layout=(16, 16), use_int4=False, is_guinterleave=False, gate_up=False, pad_k_to=0):
    assert x.is_contiguous()
    return ours.shuffle_weight(x, layout, use_int4, is_guinterleave, gate_up, pad_k_to)


def shuffle_weight_a16w4(src, NLane, gate_up):
    assert src.is_contiguous() and src.shape[-1] % 64 == 0
    return ours.shuffle_weight_a16w4(src, NLane, gate_up)


def shuffle_scale_a16w4(src, experts_cnt, gate_up):
    assert src.is_contiguous()
    return ours.shuffle_scale_a16w4(src, experts_cnt, gate_up)
