# Appendix M of Al Attrach et al. (2026): how much learning rate, batch size and patience matter.
# 18 settings x (cached + baseline) x 3 seeds = 108 trials. The appendix names no cell, so this is the paper's best.
#
#   cachedsum run paper_sensitivity --set data=MEDS_ROOT --set 'tasks={icu_mortality: "builtin:icu_mortality_24h"}'
name: paper_sensitivity
min_subjects: 1
summarizers:
  paper: {kind: text, model: thomas-sounack/BioClinical-ModernBERT-base}
grid:
  N: [8]
  S: [256]
  integration: [film]
  source: [recent]
  seed: [0, 1, 2]
  learning_rate: [1e-4, 1e-3, 1e-2]
  batch_size: [32, 64, 128]
  patience: [3, 5]
