"""Runs llama.cpp's converter on models that have no tokenizer: LLAMA_SOURCE FOLDER...

Each folder gets a Q8_0 file beside it. One whose name ends in "split" gets several.
"""

import runpy
import sys
from pathlib import Path


def main() -> None:
    source, *folders = map(Path, sys.argv[1:])
    sys.path.insert(0, str(source))
    converter = runpy.run_path(str(source / "convert_hf_to_gguf.py"))
    for folder in folders:
        settings = converter["ModelBase"].load_hparams(folder, False)
        model_class = converter["get_model_class"](settings["architectures"][0])
        model_class.set_vocab = lambda self: self.gguf_writer.add_eos_token_id(2)
        model_class._create_vocab_sentencepiece = lambda self: [range(self.hparams["vocab_size"])]
        (folder / "tokenizer.model").touch()
        q8_0 = converter["gguf"].LlamaFileType.MOSTLY_Q8_0
        most = 12 if folder.name.endswith("split") else 0
        model_class(folder, q8_0, folder.with_suffix(".gguf"), split_max_tensors=most).write()


if __name__ == "__main__":
    main()
