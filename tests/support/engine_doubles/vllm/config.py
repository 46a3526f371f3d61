from contextlib import nullcontext

VllmConfig, set_current_vllm_config = dict, nullcontext
