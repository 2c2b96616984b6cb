description: >-
  Death before the end of an ICU stay, predicted 24 hours after its start. It is not death within 24 hours. A stay
  counts only if it outlasts 48 hours with no further ICU admission, so that the outcome is not already under way.
predicates:
  icu_admission: {code: {regex: "^ICU_ADMISSION(//|$)"}}
  icu_discharge: {code: {regex: "^ICU_DISCHARGE(//|$)"}}
  death: {code: {regex: "^MEDS_DEATH(//|$)"}}
  stay_ends: {expr: "or(icu_discharge, death)"}
trigger: icu_admission
windows:
  history: {start: null, end: trigger + 24h, start_inclusive: true, end_inclusive: true, index_timestamp: end}
  first_two_days:
    {start: trigger, end: start + 48h, start_inclusive: false, end_inclusive: true,
     has: {stay_ends: "(None, 0)", icu_admission: "(None, 0)"}}
  rest_of_stay:
    {start: first_two_days.end, end: start -> stay_ends, start_inclusive: false, end_inclusive: true, label: death}
