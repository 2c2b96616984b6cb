"""Writing a copy of a bundle whose outputs are recalibrated."""

from cachedsum.base.storage import Location
from cachedsum.bundle.format import Bundle, Recalibration
from cachedsum.bundle.one_file import predictor_source
from cachedsum.bundle.runtime import FORMAT_VERSION, LIVE_FILE

_UNCHANGED = ("model.onnx", "weights.safetensors", "vocabulary.json", "summarizer.npz", LIVE_FILE)


def write_recalibrated(
    bundle: Bundle, target: Location, change: Recalibration, threshold: float, subjects: int
) -> None:
    """`change` applies to the outputs as the bundle gives them, which may have been recalibrated before."""
    if earlier := bundle.about.recalibration:
        intercept = [change.slope * old + new for old, new in zip(earlier.intercept, change.intercept, strict=True)]
        change = change.model_copy(update={"slope": change.slope * earlier.slope, "intercept": intercept})
    for name in _UNCHANGED:
        if (bundle.folder / name).is_file():
            (target / name).write_bytes((bundle.folder / name).read_bytes())
    (target / "predictor.py").write_bytes(predictor_source().encode())
    flags = f" It now flags a risk of {threshold:g} or more." if bundle.about.label["kind"] == "binary" else ""
    note = (
        f"**Recalibrated** on {subjects:,} subjects of other data by `cachedsum evaluate`, whose page has the scores."
        f"{flags} What follows is of the model before that.\n\n"
    )
    card = bundle.folder / "MODEL_CARD.md"
    (target / card.name).write_bytes(note.encode() + (card.read_bytes() if card.is_file() else b""))
    about = bundle.about.model_dump(by_alias=True, exclude_unset=True)
    changes = {"format_version": FORMAT_VERSION, "recalibration": change.model_dump(), "threshold": threshold}
    (target / "bundle.json").write_json(about | changes)  # last, as it marks the bundle as whole
