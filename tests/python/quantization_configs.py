"""The quantization_config of each exporter."""


def ct_operand(format, **more):
    group = {"mxfp4": ("group", 32), "nvfp4": ("tensor_group", 16)}[format]
    return {"type": "float", "num_bits": 4, "strategy": group[0], "group_size": group[1]} | more


def ct_config(weights, inputs=None, **more):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": group}, "ignore": ["lm_head"]} | more


def quark_operand(**more):
    return {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"} | more


def quark_fp8(qscheme="per_tensor", **more):
    return {"dtype": "fp8_e4m3", "qscheme": qscheme, "is_dynamic": qscheme != "per_tensor"} | more


def quark_config(inputs=None, **more):
    layer = {"weight": quark_operand(), "input_tensors": inputs}
    return {"quant_method": "quark", "global_quant_config": layer, "exclude": ["lm_head"]} | more


def modelopt_config(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]} | more
