# In-hospital mortality on the open ICU stays of the PhysioNet Challenge 2012, at a size that suits two CPU cores.
#
#   cachedsum import physionet2012 downloads physionet2012-meds --download
#   cachedsum run physionet2012
name: physionet2012
data: physionet2012-meds
tasks:
  in_hospital_mortality: physionet2012-meds/labels/in_hospital_mortality
summarizers:
  pooled: {kind: pooled, model: answerdotai/ModernBERT-base}
grid:
  N: [8, 16, 32, 64]
  S: [256]
  integration: [film, token]
  source: [recent, distant]
  seed: [0, 1, 2]
oracle: {S: [256], N: [8]}    # one oracle of 264 events; each costs as much as 25 trials at N=8
