"""Static word vectors from a Hugging Face model: each word alone, its sub-words averaged."""

import os
from collections.abc import Iterable
from itertools import groupby

import numpy as np
import pyarrow as pa

from stablevec.errors import InputError, needs_extra
from stablevec.exchange.reading import Outside, outside
from stablevec.filesystem import locate
from stablevec.progress import progress
from stablevec.tables.files import blamed_on, open_text

BATCH = 256
MOST_PIECES = 64


def embed_words(name: str, words: str | os.PathLike[str] | Iterable[str], encoding: str) -> Outside:
    """`words` may be a file with one a line. The vectors are the model's last hidden layer."""
    if isinstance(words, str | os.PathLike):
        with blamed_on(str(words)), open_text(locate(words), encoding) as file:
            words = list(file)
    if not (words := list(dict.fromkeys(filter(None, map(str.strip, words))))):
        raise InputError("`words` names no word.")
    with needs_extra("text", "`model`"):
        import torch
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).eval()
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {name} cannot be loaded: {str(error).splitlines()[0]}"
        ) from None
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    split = tokenizer(
        words, truncation=True, max_length=MOST_PIECES, return_special_tokens_mask=True
    )
    pieces, marks = split["input_ids"], split["special_tokens_mask"]
    vectors = np.empty((len(words), model.config.hidden_size), np.float32)
    by_length = sorted(range(len(words)), key=lambda row: len(pieces[row]))  # spares padding
    with torch.inference_mode(), progress("Embedding words", len(words)) as advance:
        for _, group in groupby(by_length, key=lambda row: len(pieces[row])):
            alike = list(group)
            for rows in (alike[start : start + BATCH] for start in range(0, len(alike), BATCH)):
                states = encoder(torch.tensor([pieces[row] for row in rows])).last_hidden_state
                own = 1 - torch.tensor([marks[row] for row in rows])[:, :, None]
                vectors[rows] = ((states * own).sum(1) / own.sum(1).clamp(min=1)).float().numpy()
                advance(len(rows))
    return outside(f"model {name}", 0, pa.array(words, pa.string()), vectors)
