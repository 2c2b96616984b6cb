from cachedsum.config.sweep import SummarizerSettings
from cachedsum.summaries.summarizer import make_summarizer


def summarizer(kind, **settings):
    """Without its language model, whose vectors the tests pass in."""
    model = {"model": "any"} if kind in ("text", "pooled") else {}
    return make_summarizer("mine", SummarizerSettings.model_validate({"kind": kind} | model | settings))
