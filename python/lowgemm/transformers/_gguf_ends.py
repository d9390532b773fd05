"""The tokens at which llama.cpp stops generating. Few files name them all, so it goes by text."""

from .._readers.gguf.model import Reader

# A token of each kind ends a text. The texts tell which one, where the file has no key for it.
_KINDS = {
    "eos": "",
    "eot": "",
    "eom": "",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|> <|plamo:file_separator|>",
}
_ENDS = """
    </s> <eos> <EOT> _<EOT> [EOS] [EOT] [e~[ <end_of_turn> <end_of_utterance> <turn|> <|call|>
    <|calls|> <|end|> <|end_of_text|> <|endoftext|> <|eom_id|> <|eot|> <|eot_id|> <|flush|>
    <|ifm|im_end|> <|im_end|> <|return|> <|tool_response>
    <\uff5cend\u2581of\u2581sentence\uff5c>
"""
# These end nothing in a vocabulary that also has one of those sets.
_EXCEPTIONS = {
    "<|end|>": ("<|return|> <|call|>", "<|return|> <|calls|>", "<|flush|> <|calls|>"),
    "</s>": ("<|tool_response>", "<|plamo:eos|>"),
}


def end_tokens(reader: Reader) -> list[int]:
    """The file's own end of a sequence comes first."""
    tokens = reader.strings("tokenizer.ggml.tokens")
    ids = {token.decode(errors="replace"): index for index, token in enumerate(tokens)}
    ends: list[int] = []
    for kind, texts in _KINDS.items():
        field = reader.get_field(f"tokenizer.ggml.{kind}_token_id")
        ends += [field.contents()] if field else [ids[t] for t in texts.split() if t in ids][:1]
    for text in _ENDS.split():
        spared = any(ids.keys() >= set(others.split()) for others in _EXCEPTIONS.get(text, ()))
        if text in ids and not spared:
            ends.append(ids[text])
    return list(dict.fromkeys(ends))
