description: >-
  Death before the end of a hospital stay, predicted 24 hours after admission. A stay counts only if it outlasts 48
  hours with no further admission. A discharge as DIED is a death, whenever MEDS_DEATH is stamped.
predicates:
  hospital_admission: {code: {regex: "^HOSPITAL_ADMISSION(//|$)"}}
  hospital_discharge: {code: {regex: "^HOSPITAL_DISCHARGE(//|$)"}}
  death: {code: {regex: "^MEDS_DEATH(//|$)|^HOSPITAL_DISCHARGE//DIED$"}}
  stay_ends: {expr: "or(hospital_discharge, death)"}
trigger: hospital_admission
windows:
  history: {start: null, end: trigger + 24h, start_inclusive: true, end_inclusive: true, index_timestamp: end}
  first_two_days:
    {start: trigger, end: start + 48h, start_inclusive: false, end_inclusive: true,
     has: {stay_ends: "(None, 0)", hospital_admission: "(None, 0)"}}
  rest_of_stay:
    {start: first_two_days.end, end: start -> stay_ends, start_inclusive: false, end_inclusive: true, label: death}
