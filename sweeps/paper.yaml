# The study of Al Attrach et al. (2026): 216 cached + 18 baseline + 18 oracle = 252 trials. It needs GPUs.
#
#   cachedsum run paper --set data=MEDS_ROOT --set 'tasks={icu_mortality: LABELS}' --set descriptions=MIMIC_IV_FOLDER
#
# In a copy of this file, paths are relative to the copy.
name: paper
data: mimic-iv/meds
tasks:
  icu_mortality: mimic-iv/labels/icu_mortality_first_24h    # or builtin:icu_mortality_24h, with the `aces` extra
# descriptions: mimic-iv/raw    # MIMIC's d_items, d_labitems and d_icd_* files, which name what codes.parquet does not
# delay_billing: false    # reads billing codes as MIMIC stamps them, before they were assigned, as the paper does
min_subjects: 1    # every train code has a token of its own, as in the paper
summarizers:
  paper: {kind: text, model: thomas-sounack/BioClinical-ModernBERT-base}
grid:
  N: [8, 16, 32, 64, 128, 256]
  S: [128, 256, 512]
  integration: [film, token]
  source: [recent, distant]
  seed: [0, 1, 2]
oracle: {S: [256]}
