"""Reads workloads through the command line."""

from support.cli import run

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}


def listed(*arguments):
    """The rows that `tilepick shapes` prints, without the header, and its standard error."""
    outcome = run("shapes", *arguments)
    assert outcome.code == 0, outcome.err
    return outcome.out.splitlines()[1:], outcome.err
