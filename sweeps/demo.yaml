# A small sweep that needs no data:  cachedsum run demo
#
# The cohort is SYNTHETIC. Each history has findings 7 to 24 events before the prediction time that largely decide
# the outcome, so a recent summary should help much at N=4, less at N=16 and not at N=32, and a distant one never.
name: demo
synthetic: {subjects: 3000}
summarizers:
  pooled: {kind: pooled, model: ibm-granite/granite-embedding-small-english-r2}
grid:
  N: [4, 16, 32]
  S: [24]
  integration: [film, token]
  source: [recent, distant]
  seed: [0, 1, 2]
oracle: {S: [24]}
model: {width: 32}    # a quarter of the paper's, to be quick on a laptop
training: {learning_rate: 3e-3}
