"""Random models that are small enough to make in a test."""

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = SIZES | {"intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}


def tiny_model(architecture, settings, **generation):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings)).eval()
    model.generation_config.update(pad_token_id=0, **generation)
    return model
