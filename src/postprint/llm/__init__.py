"""Chat models behind one interface: local transformers, and OpenAI-compatible servers.

`connect(spec)` returns a `ChatModel`, which answers batches of conversations under a call budget
and keeps its replies on disk.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
