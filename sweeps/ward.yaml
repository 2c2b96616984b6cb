# A live summary for labels at any rate, such as one for every hour of a stay:
#
#   cachedsum run ward --set data=MEDS_ROOT --set 'tasks={NAME: LABELS}'
#
# `cachedsum export runs/ward model` then writes a predictor that follows a patient event by event.
# To see what a nightly summary would lose, add --set 'grid.refresh=[0, 24h]' --set grid.N=32.
name: ward
summarizers:
  live: {kind: live}
grid:
  N: [8]
  integration: [direct]
  seed: [0, 1, 2]
model: {width: 32, layers: 1}    # the summary does most of the work, and many rows make a larger network slow
training: {batch_size: 256, learning_rate: 3e-3, patience: 2}
