"""The perplexity of a trained model before and after `patch`, on Python's language reference."""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from llm_kernels import patch

SEQUENCES, LENGTH = 8, 512


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the Hugging Face Hub")
    name, device = parser.parse_args().model, "cuda" if torch.cuda.is_available() else "cpu"
    ids = AutoTokenizer.from_pretrained(name)("".join(topics.values())[:50_000]).input_ids
    batches = torch.tensor(ids[: SEQUENCES * LENGTH], device=device).view(SEQUENCES, 1, LENGTH)
    for label, fp8 in ("unpatched", None), ("patched", False), ("patched with fp8", True):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
        if fp8 is not None:
            patch(model, fp8=fp8)
        loss = torch.stack([model(batch, labels=batch).loss for batch in batches]).mean()
        print(f"{label}: {loss.exp():.2f}", flush=True)


if __name__ == "__main__":
    main()
