# `recommended` with a language model, for records whose diagnoses, drugs or notes are words:
#
#   cachedsum run words --set data=MEDS_ROOT --set 'tasks={NAME: LABELS}'
#
# It needs no GPU. Without `free_text` it reads no notes and no rare codes, and can be served event by event.
name: words
summarizers:
  joined: {kind: live, with: [words]}
  words: {kind: pooled, model: sentence-transformers/all-MiniLM-L6-v2, free_text: true}
grid:
  N: [8]
  integration: [direct]
  seed: [0, 1, 2]
