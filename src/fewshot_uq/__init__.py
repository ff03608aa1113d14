"""A benchmark suite for few-shot uncertainty.

The public interface is `__all__` here and in `fewshot_uq.dirichlet`. Everything else is internal.
"""

import lazy_loader

# The names in __init__.pyi load on first use, so the command line can answer without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
