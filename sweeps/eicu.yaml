# Death in hospital on the eICU demo, against APACHE. docs/import.md says how to make the folder `meds`.
#
#   cachedsum run eicu
name: eicu
data: meds
tasks: {died: meds/labels/died}
folds: 5
split_by: uniquepid    # a patient can have several stays
scores: [APACHE IVa]
subgroups: [gender, age, unittype]
summarizers:
  joined: {kind: live, with: [words]}
  words: {kind: pooled, model: sentence-transformers/all-MiniLM-L6-v2, free_text: true}
grid:
  N: [8]
  integration: [direct]
  seed: [0, 1, 2]
controls: {trees: true}
