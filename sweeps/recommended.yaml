# Eight events and one cached vector, for any data:
#
#   cachedsum run recommended --set data=MEDS_ROOT --set 'tasks={NAME: LABELS}'
#
# It needs no language model and no GPU. `cachedsum export runs/recommended model` then writes a predictor.
name: recommended
summarizers:
  recommended: {kind: learned}
grid:
  N: [8]
  S: [all]
  integration: [direct]
  seed: [0, 1, 2]
