"""Made-up chats and a tokenizer for them. MaxText 0.2.7's SFT crashes on its synthetic data."""

import json
import random

import tokenizers
import transformers

WORDS = [f"word{number}" for number in range(100)]
SPECIAL = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
TEMPLATE = (
    "{% for each in messages %}{{ each.role }} {{ each.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def settings(folder):
    """Writes them into the folder, and returns MaxText's settings for them."""
    words = [*SPECIAL.values(), "user", "assistant", *WORDS]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **SPECIAL
    ).save_pretrained(folder / "tokenizer")

    rng, chats = random.Random(0), folder / "chats.jsonl"
    with chats.open("w") as file:
        for _ in range(3_000):
            messages = [
                {"role": role, "content": " ".join(rng.choices(WORDS, k=50))}
                for role in ("user", "assistant")
            ]
            print(json.dumps({"messages": messages}), file=file)
    return {
        "dataset_type": "hf",
        "hf_path": "json",
        "hf_train_files": chats,
        "hf_eval_files": chats,
        "train_split": "train",
        "hf_eval_split": "train",
        "tokenizer_type": "huggingface",
        "tokenizer_path": folder / "tokenizer",
        "grain_worker_count": 0,
        "grain_worker_count_eval": 0,
    }
