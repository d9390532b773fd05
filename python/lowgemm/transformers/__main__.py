"""The `transformers` command, in a process that can open lowgemm's models."""

from transformers.cli.transformers import main

main()  # type: ignore[no-untyped-call]
