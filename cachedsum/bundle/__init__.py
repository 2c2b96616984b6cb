"""An exported model: writing it, reading it, and applying it to patients."""
