"""A vLLM plugin for tests. PyPI's wheel lacks vLLM's CPU extension, so this gives what greedy generation needs of it
in plain PyTorch. All the names that it replaces are private to one version of vLLM.
"""

import torch

STAND_INS = []


def stand_in(function):
    STAND_INS.append(function)
    return function


def spans(requests, starts):
    """For each request of a batch: its place there, its row in the tables, and where its tokens begin and end."""
    return [(place, int(row), int(starts[place]), int(starts[place + 1])) for place, row in enumerate(requests)]


@stand_in
def gather_block_table_cpu(table, out, requests, counts, padded):
    for place, row in enumerate(requests):
        out[place, : counts[row]] = table[row, : counts[row]]


@stand_in
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block, enabled, padding):
    slots.fill_(padding)
    for _, row, begin, end in spans(requests, starts) if enabled else []:
        slots[begin:end] = table[row, positions[begin:end] // block] * block + positions[begin:end] % block


@stand_in
def prepare_prefill_inputs_cpu(ids, following, requests, starts, tokens, prompt_lengths, done):
    for _, row, begin, end in spans(requests, starts):
        if done[row] < prompt_lengths[row]:
            ids[begin:end] = tokens[row, done[row] : done[row] + end - begin]


@stand_in
def get_prompt_logprobs_token_ids_cpu(count, starts, requests, done, tokens):
    following = torch.zeros(count, dtype=torch.int64)
    for _, row, begin, end in spans(requests, starts):
        following[begin:end] = tokens[row, done[row] + 1 : done[row] + 1 + end - begin]
    return following


@stand_in
def prepare_pos_seq_lens_cpu(requests, starts, done, positions, lengths):
    lengths.zero_()
    for place, row, begin, end in spans(requests, starts):
        lengths[place], positions[begin:end] = done[row] + end - begin, done[row] + torch.arange(end - begin)


@stand_in
def combine_sampled_and_draft_tokens_cpu(ids, requests, last, starts, lengths, prompt_lengths, *rest):
    for place, row, _, end in spans(requests, starts):
        if lengths[place] > prompt_lengths[row]:
            ids[end - 1] = last[row].item()
    return starts[1 : len(requests) + 1].long() - 1


@stand_in
def post_update_cpu(requests, done, last, bins, sampled, counts, rejected, starts, tokens, totals):
    for place, row, begin, end in spans(requests, starts):
        if counts[place]:
            last[row] = tokens[row, totals[row]] = sampled[place, 0].item()
            totals[row] += 1
        done[row] += end - begin


@stand_in
def gumbel_sample_cpu(logits, *rest):
    return logits.argmax(-1)


@stand_in
def cpu_attn_get_scheduler_metadata(*arguments, **options):
    return None


@stand_in
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *rest, **options):
    slots = slots[: len(key)]
    live = slots >= 0
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots[live] // cache.shape[2], :, slots[live] % cache.shape[2]] = new[: len(live)][live]


@stand_in
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, sliding_window, block_table, s_aux, **rest
):
    group = query.shape[1] // key_cache.shape[1]
    for place, _, begin, end in spans(range(len(seq_lens)), query_start_loc):
        length = int(seq_lens[place])
        keys, values = (
            cache[block_table[place].long()].transpose(0, 1).flatten(1, 2)[:, :length].repeat_interleave(group, 0)
            for cache in (key_cache, value_cache)
        )
        distance = torch.arange(length - end + begin, length)[:, None] - torch.arange(length)
        window = sliding_window if sliding_window and sliding_window > 0 else length
        scores = query[begin:end].transpose(0, 1).float() @ keys.float().mT * scale
        scores = scores.masked_fill((distance < 0) | (distance >= window), -torch.inf)
        if s_aux is not None:
            scores = torch.cat([scores, s_aux.float()[:, None, None].expand(-1, end - begin, 1)], -1)
        output[begin:end] = (scores.softmax(-1)[..., :length] @ values.float()).transpose(0, 1)


@stand_in
def mla_decode_kvcache_cpu(out, query, cache, scale, block_tables, lengths):
    for place, length in enumerate(lengths.tolist()):
        latents = cache[block_tables[place].long()].reshape(-1, query.shape[-1])[:length].float()
        out[place] = (query[place].float() @ latents.T * scale).softmax(-1) @ latents[:, : out.shape[-1]]


def register():
    from vllm import _cpu_ops
    from vllm.model_executor.layers import utils
    from vllm.platforms import CpuArchEnum, current_platform

    for function in STAND_INS:
        assert hasattr(_cpu_ops, function.__name__)
        setattr(_cpu_ops, function.__name__, function)
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    utils.check_cpu_sgl_kernel = lambda *arguments: False
    # On x86, vLLM would ask for triton-cpu.
    type(current_platform).get_cpu_architecture = classmethod(lambda cls: CpuArchEnum.OTHER)
