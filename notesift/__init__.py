"""Label clinical free text, and see how far the labels can be trusted."""

import os

import lazy_loader

# Both libraries send telemetry by default, and read these variables once, on import. Worker processes inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

# The names in __init__.pyi are imported on first use: spaCy, pandas and scikit-learn are each slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
