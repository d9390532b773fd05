"""What the tests and the benchmarks share: the hosts, references, and ways to make models.

It imports neither of them, and nothing that ships imports it.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
