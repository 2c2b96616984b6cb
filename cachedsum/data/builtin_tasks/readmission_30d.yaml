description: >-
  Another hospital admission within 30 days, predicted at the discharge of a living patient. A patient with no later
  record counts as not readmitted. MIMIC stamps the stay's billing codes at this very time, so `delay` them.
predicates:
  hospital_admission: {code: {regex: "^HOSPITAL_ADMISSION(//|$)"}}
  hospital_discharge: {code: {regex: "^HOSPITAL_DISCHARGE(//|$)"}}
  death: {code: {regex: "^MEDS_DEATH(//|$)|^HOSPITAL_DISCHARGE//DIED$"}}
trigger: hospital_discharge
windows:
  history:
    {start: null, end: trigger, start_inclusive: true, end_inclusive: true, index_timestamp: end,
     has: {death: "(None, 0)"}}
  next_30_days:
    {start: trigger, end: start + 30d, start_inclusive: false, end_inclusive: true, label: hospital_admission}
