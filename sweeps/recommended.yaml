# A summary of the whole history that is kept up to date event by event, for any data:
#
#   cachedsum run recommended --set data=MEDS_ROOT --set 'tasks={NAME: LABELS}'
#
# It needs no language model and no GPU. `cachedsum export runs/recommended model` then writes a predictor.
name: recommended
summarizers:
  recommended: {kind: live}
grid:
  N: [8]
  integration: [direct]
  seed: [0, 1, 2]
