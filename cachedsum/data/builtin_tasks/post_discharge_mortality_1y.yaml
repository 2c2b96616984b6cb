description: >-
  Death within 365 days, predicted at the hospital discharge of a living patient. MIMIC records deaths for one year
  after the last discharge; in data with shorter follow-up, later deaths count as survival.
predicates:
  hospital_discharge: {code: {regex: "^HOSPITAL_DISCHARGE(//|$)"}}
  death: {code: {regex: "^MEDS_DEATH(//|$)|^HOSPITAL_DISCHARGE//DIED$"}}
trigger: hospital_discharge
windows:
  history:
    {start: null, end: trigger, start_inclusive: true, end_inclusive: true, index_timestamp: end,
     has: {death: "(None, 0)"}}
  next_year: {start: trigger, end: start + 365d, start_inclusive: false, end_inclusive: true, label: death}
