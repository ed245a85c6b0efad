"""The manual's trainer against TRL's own, over real steps of training."""

import re
from pathlib import Path

import pytest
import torch

from tests.llm_kernels.grpo.reference import VARIANTS

trl = pytest.importorskip("trl", minversion="1.20")

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[3] / "docs" / "kernels" / "grpo.md"
WORDS = ["<pad>", "<end>", *"abcdef"]
# Each generation is used twice, so the ratios move away from 1.
OFF_POLICY = {"beta": 0.3, "num_iterations": 2, "temperature": 0.8, "epsilon": 0.05}


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture(scope="module")
def manuals_trainer():
    (source,) = re.findall(r"## In TRL\n.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    exec(source, names := {})
    return names["Trainer"]


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    import tokenizers
    import transformers

    from tests.llm_kernels.test_models import SIZES

    folder = tmp_path_factory.mktemp("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<end>"
    ).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = SIZES | {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained(folder)
    return folder


def train(kind, folder, **options):
    """How far four steps move the weights, and then the loss of an evaluation."""
    import datasets

    settings = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "num_generations": 4,
        "max_completion_length": 6,
        "max_steps": 4,
        "optim": "sgd",
        "learning_rate": 0.02,
        "max_grad_norm": 0,
        "bf16": False,
        "use_cpu": True,
        "report_to": "none",
        "save_strategy": "no",
    }
    table = datasets.table.InMemoryTable.from_pydict({"prompt": ["a", "b c", "d e f", "f a"]})
    # Hashing the table fails with some releases of dill and pyarrow.
    prompts = datasets.Dataset(table, fingerprint="prompts")
    trainer = kind(
        model=str(folder),
        reward_funcs=lambda completion_ids, **_: [float(sum(ids)) for ids in completion_ids],
        args=trl.GRPOConfig(str(folder / "output"), **settings | options),
        train_dataset=prompts,
    )
    start = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()
    trainer.train()
    moved = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach() - start
    return moved, trainer.evaluate(prompts)["eval_loss"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(OFF_POLICY | {"loss_type": t, "importance_sampling_level": at} for t, at in VARIANTS),
        OFF_POLICY | {"loss_type": "cispo", "epsilon_high": 1.05, "steps_per_generation": 4},
        OFF_POLICY | {"gradient_accumulation_steps": 4, "steps_per_generation": 2, "delta": 1.1},
        OFF_POLICY | {"loss_type": "grpo", "use_bias_correction_kl": False},
    ],
    ids=lambda options: " ".join(str(v) for name, v in options.items() if name not in OFF_POLICY),
)
def test_it_takes_the_same_steps(manuals_trainer, saved_model, options):
    theirs, their_loss = train(trl.GRPOTrainer, saved_model, **options)
    ours, our_loss = train(manuals_trainer, saved_model, **options)
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert our_loss == pytest.approx(their_loss, rel=1e-4, abs=1e-6)


def test_it_refuses_a_term_that_it_lacks(manuals_trainer, saved_model):
    with pytest.raises(NotImplementedError, match="an entropy bonus"):
        train(manuals_trainer, saved_model, entropy_coef=0.1)
