# A search of 40 trials for the best model of at most 16 events, and 40 more for its baseline.
#
#   cachedsum import physionet2012 downloads physionet2012-meds --download
#   cachedsum run physionet2012_search
name: physionet2012_search
data: physionet2012-meds
tasks:
  in_hospital_mortality: physionet2012-meds/labels/in_hospital_mortality
summarizers:
  codes: {kind: pooled, model: answerdotai/ModernBERT-base}
  values: {kind: pooled, model: answerdotai/ModernBERT-base, values: true}
grid:
  N: [8, 16, 32, 64]
  S: [64, 256, 512]
  integration: [film, token]
  source: [recent, distant]
  seed: [0, 1, 2]
search: {trials: 40, max_N: 16}    # with no settings listed: learning rate, dropout, batch size, width and layers
